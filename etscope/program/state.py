"""A program's mutable buffers, which keep their contents between runs, and which methods share them."""

from dataclasses import dataclass
from itertools import pairwise

from etscope.program.dataflow import accesses
from etscope.program.model import Method, Placement, Program, Tensor

SHARED_ARENA = 2  # Where ExecuTorch's `share_mutable_buffers` puts all the state, and nothing else.


@dataclass(frozen=True, kw_only=True)
class MutableBuffer:
    index: int  # Among the method's values.
    name: str | None  # ExecuTorch stores it only with `emit_mutable_buffer_names`.
    has_initial_value: bool  # If not, it starts as whatever its memory held.
    tensor: Tensor


def mutable_buffers(method: Method) -> list[MutableBuffer]:
    """List them in the order of the graph's inputs. One that is only read counts if it lies in planned memory."""
    buffers = []
    taken: set[Placement | None] = set()
    for index, tensor in _leading_tensors(method):
        is_view = tensor.placement is not None and tensor.placement in taken
        is_set_aside = tensor.placement is not None or bool(tensor.name)  # An application may supply a named one.
        if tensor.is_constant or not tensor.type.nbytes or is_view or not is_set_aside:
            continue
        taken.add(tensor.placement)
        is_stored = tensor.data is not None or tensor.external
        buffers.append(MutableBuffer(index=index, name=tensor.name or None, has_initial_value=is_stored, tensor=tensor))
    return buffers


def is_stateful(program: Program) -> bool:
    """Whether a run can depend on the runs before it."""
    return any(map(mutable_buffers, program.methods.values()))


def methods_sharing_state(program: Program) -> list[str]:
    """The methods that keep their mutable buffers in one arena between them; none, or at least two."""
    sharing = [name for name in methods_with_shared_arena(program) if mutable_buffers(program.methods[name])]
    return sharing if len(sharing) > 1 else []


def methods_with_shared_arena(program: Program) -> list[str]:
    """The methods that plan for the arena of shared state, with or without a buffer in it; none, or at least two.

    No flag says that state is shared. The sign is an arena of one size in every method, which holds all the buffers
    and nothing else, and about whose contents the methods agree.
    """
    methods = [method for method in program.methods.values() if any(method.arena_sizes[SHARED_ARENA:])]
    sizes = {tuple(method.arena_sizes[SHARED_ARENA:]) for method in methods}
    if len(methods) < 2 or len(sizes) > 1 or len(sizes.pop()) > 1:
        return []
    buffers = {method.name: mutable_buffers(method) for method in methods}
    if not all(_sets_state_apart(method, buffers[method.name]) for method in methods):
        return []
    return list(buffers) if _agree([buffer for of_method in buffers.values() for buffer in of_method]) else []


def _leading_tensors(method: Method) -> list[tuple[int, Tensor]]:
    """Exporters number a graph's weights and buffers first, then its inputs, then all that it computes."""
    later = set(method.inputs)
    if not later:
        later = {index for access in accesses(method) for index in access.writes if index not in access.reads}
    leading = []
    for index, value in enumerate(method.values):
        if index in later or not isinstance(value, Tensor) or value.dynamic:
            break
        leading.append((index, value))
    return leading


def _sets_state_apart(method: Method, buffers: list[MutableBuffer]) -> bool:
    places = (value.placement for value in method.values if isinstance(value, Tensor) and value.type.nbytes)
    in_shared_arena = {place for place in places if place and place.arena == SHARED_ARENA}
    return in_shared_arena == {buffer.tensor.placement for buffer in buffers}


def _agree(buffers: list[MutableBuffer]) -> bool:
    """Whether any two either are the same buffer or lie apart."""
    extents = {
        (buffer.tensor.placement.offset, buffer.tensor.type.nbytes, buffer.tensor.dtype.name, buffer.name or "")
        for buffer in buffers
        if buffer.tensor.placement
    }
    return all(start + size <= following for (start, size, *_), (following, *_) in pairwise(sorted(extents)))
