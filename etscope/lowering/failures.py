"""An exception from an export, as plain data: its real reason, and where it arose."""

import re
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

_LONGEST_REASON = 300  # Some messages go on to list a whole graph.
_END_OF_REASON = re.compile(r"\n\s*\n|\n\s*(While executing|Original traceback|def forward|class )|\s*\(https?://")
_FAILED_PASS = re.compile(r"running the '(\w+)' pass")

ModuleStack = dict[str, tuple[str, str]]


@dataclass(frozen=True, kw_only=True)
class NodeOrigin:
    """Where a node came from, as torch recorded it."""

    operator: str
    modules: ModuleStack = field(default_factory=dict)
    stack_trace: str = ""
    types: str = ""  # Such as "float32[4,16] -> int64[4]".
    rank: int = 0  # The highest among those.


@dataclass(frozen=True, kw_only=True)
class ExportFailure:
    reason: str
    place: str  # The line of the `raise`. Two failures are alike if they have this in common.
    stack_trace: str
    node: NodeOrigin | None = None  # If a graph was running.
    is_os_error: bool = False


def describe(error: BaseException) -> ExportFailure:
    """Describe an error by its innermost cause, since a pass manager's own error only lists the passes."""
    chain = [error]
    while chain[-1].__cause__ and chain[-1].__cause__ not in chain:
        chain.append(chain[-1].__cause__)
    cause = chain[-1]
    text = " ".join(_END_OF_REASON.split(str(cause).strip())[0].split()).rstrip(".")
    text = text if len(text) <= _LONGEST_REASON else f"{text[:_LONGEST_REASON]}..."
    passes = [name for link in chain for name in _FAILED_PASS.findall(str(link))]
    frames = [frame for link in chain for frame in traceback.extract_tb(link.__traceback__)]
    last = frames[-1] if frames else traceback.FrameSummary("", 0, "")
    line = "a graph" if last.filename.startswith("<") else f"{last.filename}:{last.lineno}"
    return ExportFailure(
        reason=": ".join(filter(None, [type(cause).__name__, text])) + (f" (in {passes[-1]})" if passes else ""),
        place=f"{type(cause).__name__} at {line}",
        stack_trace="".join(traceback.format_list(frames)),
        node=next((origin_of(node) for link in chain for node in _running_nodes(link)), None),
        is_os_error=isinstance(cause, OSError),
    )


def origin_of(node: torch.fx.Node) -> NodeOrigin:
    stack = node.meta.get("nn_module_stack") or {}
    return NodeOrigin(
        operator=str(getattr(node.target, "__name__", node.target)).partition(".")[0],
        modules={key: (path, str(kind)) for key, (path, kind) in stack.items()},
        stack_trace=node.meta.get("stack_trace") or "",
    )


def _running_nodes(error: BaseException) -> Iterator[torch.fx.Node]:
    """A graph's generated code has a line for each node, which begins with the node's name."""
    frames = zip(traceback.walk_tb(error.__traceback__), traceback.extract_tb(error.__traceback__), strict=True)
    for (frame, _), summary in frames:
        module: Any = frame.f_locals.get("self")
        if summary.filename.startswith("<eval_with_key") and isinstance(module, torch.fx.GraphModule):
            name = re.split(r"\W", summary.line or "")[0]
            yield from (node for node in module.graph.nodes if node.name == name)
