"""How large a debug buffer ExecuTorch's runtime needs. A full one aborts it, so this errs high."""

from collections.abc import Iterable

from etscope.errors import UsageError
from etscope.program.dataflow import accesses, tensors_among
from etscope.program.model import DelegateCall, JumpIfFalse, Method, Program, Tensor
from etscope.support.caller import hint

_LOGGABLE = frozenset("uint8 int8 int16 int32 int64 float32 float64 bool bits16 uint16".split())
_ALIGNMENT = 64  # Of each tensor in the buffer.
_SPARE_BYTES = 4096
_DEEPEST_NESTING = 2  # More loops than this are taken to follow each other.


def debug_buffer_bytes(program: Program, calls: Iterable[Method]) -> int:
    """Return the size that holds every tensor logged by one call of each of these methods."""
    total = _SPARE_BYTES
    for method in calls:
        logged = _logged_tensors(method)
        if unloggable := {tensor.dtype.name for tensor in logged} - _LOGGABLE:
            cause = f"ExecuTorch's runtime corrupts its trace if it captures {', '.join(sorted(unloggable))} tensors"
            raise UsageError(program.name, cause, "Capture no tensors" + hint(", or use {runtime=reference}.", "."))
        total += sum(tensor.type.nbytes + _ALIGNMENT for tensor in logged) * _most_turns(method)
    return total


def _logged_tensors(method: Method) -> list[Tensor]:
    logged = tensors_among(method, method.outputs)
    for instruction, access in zip(method.instructions, accesses(method), strict=True):
        logged += tensors_among(method, instruction.args if isinstance(instruction, DelegateCall) else access.writes)
    return logged


def _most_turns(method: Method) -> int:
    """Return how often an instruction may run. A loop turns once for each row of a tensor."""
    numbered = enumerate(method.instructions)
    loops = sum(isinstance(jump, JumpIfFalse) and jump.destination <= number for number, jump in numbered)
    varying = (value for value in method.values if isinstance(value, Tensor) and not value.is_constant)
    rows = max((tensor.shape[0] for tensor in varying if tensor.shape), default=1)
    return rows ** min(loops, _DEEPEST_NESTING)
