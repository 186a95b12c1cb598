"""What might get an export past its guilty nodes. Each is tried before it is offered."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from .programs import user_inputs, writes_in_place

_KEEP_OUT = """\
import re
from executorch.backends.xnnpack.partition.config.xnnpack_config import XNNPartitionerConfig

def accepts(config, node, program, usual=XNNPartitionerConfig.check_common_constraints):
    layer = [path for path, _ in node.meta.get("nn_module_stack", {{}}).values()][-1:]
    is_guilty = re.fullmatch({layers!r}, "".join(layer)) and {line!r} in node.meta.get("stack_trace", "")
    return not is_guilty and usual(config, node, program)

XNNPartitionerConfig.check_common_constraints = accepts"""
_DECOMPOSE = "exported = exported.run_decompositions(torch._decomp.get_decompositions([{operators}]))"


@dataclass(frozen=True, kw_only=True)
class Remedy:
    advice: str  # It leads into the code.
    code: str
    is_run: bool = False  # The code itself is what is tried, with `exported` for each method's program.


IR_CHECK_OFF = Remedy(
    advice="Turn the IR check off, with this argument to the lowering call",
    code="compile_config=executorch.exir.EdgeCompileConfig(_check_ir_validity=False)",
)
QUANTIZED_KERNELS = Remedy(
    advice="Link the quantized kernels into the application, and import them before lowering",
    code="import executorch.kernels.quantized",
    is_run=True,
)
CONTIGUOUS_INPUTS = Remedy(
    advice="Export with contiguous inputs, and pass them so", code="inputs = tuple(x.contiguous() for x in inputs)"
)
CLONED_INPUTS = Remedy(
    advice="Do not write to an input: use inplace=False, or begin `forward` with this for each", code="x = x.clone()"
)


def is_from_ir_check(reason: str) -> bool:
    return reason.startswith("SpecViolationError")


def candidates(program: ExportedProgram, guilty: Sequence[Node], reason: str) -> Iterator[Remedy]:
    """Yield the remedies that could bear on the nodes, the least invasive first."""
    if is_from_ir_check(reason):
        yield IR_CHECK_OFF
    inputs = [node.meta.get("val") for node in user_inputs(program)]
    if any(torch.is_tensor(value) and not value.is_contiguous() for value in inputs):
        yield CONTIGUOUS_INPUTS
    if writes_in_place(guilty):
        yield CLONED_INPUTS
    yield from _undelegated(guilty)
    operators = [node.target for node in guilty if isinstance(node.target, torch._ops.OpOverload)]
    if names := [f"torch.ops.{name}" for name in dict.fromkeys(operators) if torch._decomp.get_decompositions([name])]:
        code = _DECOMPOSE.format(operators=", ".join(names))
        yield Remedy(advice="Decompose it before lowering", code=code, is_run=True)
    # This comes last, since a process cannot unload the kernels.
    if "quantized_decomposed" in reason:
        yield QUANTIZED_KERNELS


@contextmanager
def applied(remedy: Remedy | None, programs: dict[str, ExportedProgram]) -> Iterator[dict[str, ExportedProgram]]:
    """Yield the programs with the remedy applied. Lower them inside the block, while its patches hold."""
    from executorch.backends.xnnpack.partition.config.xnnpack_config import XNNPartitionerConfig
    from executorch.exir import EdgeCompileConfig

    with ExitStack() as undo:
        if remedy == IR_CHECK_OFF:
            always_off = property(lambda _: False, lambda _, value: None)
            undo.enter_context(patch.object(EdgeCompileConfig, "_check_ir_validity", always_off))
        elif remedy and remedy.is_run:
            usual = XNNPartitionerConfig.check_common_constraints
            undo.callback(setattr, XNNPartitionerConfig, "check_common_constraints", usual)
            programs = {method: _after(remedy.code, program) for method, program in programs.items()}
        yield programs


def _after(code: str, program: ExportedProgram) -> ExportedProgram:
    names: dict[str, Any] = {"torch": torch, "exported": program}
    exec(code, names)
    return names["exported"]


def _undelegated(guilty: Sequence[Node]) -> Iterator[Remedy]:
    """Keep each layer out of XNNPACK in turn, from the last, along with the same layer of every repeated block."""
    places: dict[tuple[str, str], None] = {}
    for node in reversed(guilty):
        paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
        lines = [line.strip() for line in (node.meta.get("stack_trace") or "").splitlines() if line.strip(" ^~")]
        places[paths[-1] if paths else "", lines[-1] if lines else ""] = None
    for path, line in places:
        layers = re.sub(r"(?<=\.)\d+(?=\\\.)", r"\\d+", re.escape(path))
        advice = f"Keep {path or 'it'} out of XNNPACK, with this before lowering"
        yield Remedy(advice=advice, code=_KEEP_OUT.format(layers=layers, line=line), is_run=True)
