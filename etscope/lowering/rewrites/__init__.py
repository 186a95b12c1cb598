"""Rewrites that keep a program's meaning, and turn what would run outside XNNPACK into ops that it takes.

Each is a small module whose docstring states its precondition. `REWRITES` lists them in the order in which they run.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch.export import ExportedProgram

from ..failures import NodeOrigin
from ..programs import Programs, by_method
from . import (
    attention,
    broadcasts,
    dynamic_views,
    folding,
    gelu,
    group_norm,
    linear,
    masked_scores,
    means,
    no_ops,
    overwrites,
    pools,
    powers,
    products,
    repeats,
    scalars,
    slices,
    softmax,
    upsampling,
)
from .editor import Editor, Rewrite, functional

# A pattern comes before the rewrites of its parts, and folding after all that make constant work.
REWRITES: Sequence[Rewrite] = [
    no_ops.REWRITE,
    repeats.REWRITE,
    gelu.REWRITE,
    masked_scores.REWRITE,
    attention.REWRITE,
    linear.REWRITE,
    products.REWRITE,
    powers.REWRITE,
    scalars.REWRITE,
    softmax.REWRITE,
    means.REWRITE,
    group_norm.REWRITE,
    pools.REWRITE,
    upsampling.REWRITE,
    overwrites.REWRITE,
    slices.REWRITE,
    broadcasts.REWRITE,
    dynamic_views.REWRITE,
    folding.REWRITE,
]


@dataclass(frozen=True, kw_only=True)
class RewrittenNode:
    """One node that a rewrite replaced."""

    rewrite: str
    method: str
    origin: NodeOrigin


def rewrite(exported: Any, *, skip: Collection[str] = ()) -> Any:
    """A program with the same outputs, more of which XNNPACK takes. The one that is given stays as it was.

    Args:
        exported: An ExportedProgram, or a dict of them by method. Pass methods that share a buffer together.
        skip: The names of rewrites to leave out, as `etscope fix` lists them.

    Returns:
        An ExportedProgram, or a dict of them. One that has nothing to rewrite is returned itself.
    """
    programs, _ = rewritten(by_method(exported), skip)
    return programs if isinstance(exported, Mapping) else programs["forward"]


def rewritten(programs: Programs, skip: Collection[str] = ()) -> tuple[dict[str, ExportedProgram], list[RewrittenNode]]:
    names = [rule.name for rule in REWRITES]
    if unknown := set(skip).difference(names):
        raise ValueError(f"There is no rewrite {min(unknown)!r}. Choose from {', '.join(names)}.")
    if not all(isinstance(program, ExportedProgram) for program in programs.values()):
        raise TypeError("A rewrite takes what torch.export.export returns, or a dict of those.")
    plain = {method: functional(program) for method, program in programs.items()}
    state = {name for program in plain.values() for name in program.graph_signature.buffers_to_mutate.values()}
    results, changes = dict(programs), []
    for method, program in plain.items():
        editor = Editor(program, state)
        replaced = [(rule.name, origin) for rule in REWRITES if rule.name not in skip for origin in editor.apply(rule)]
        if replaced:
            results[method] = editor.finished()
            changes += [RewrittenNode(rewrite=name, method=method, origin=origin) for name, origin in replaced]
    return results, changes


def prepared(program: ExportedProgram) -> tuple[ExportedProgram, list[RewrittenNode]]:
    """Rewrite a program for a quantizer. The result is functional even if no rewrite applies."""
    programs, changes = rewritten({"forward": program})
    return programs["forward"] if changes else functional(program), changes
