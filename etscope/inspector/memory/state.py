"""The names of a method's state, and what to say if several methods use it: they share it, or each has a copy."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.profile import Profile
from etscope.program.model import Tensor
from etscope.program.state import SHARED_ARENA, MutableBuffer, methods_with_shared_arena, mutable_buffers
from etscope.support.wording import listed


class _BufferIdentity(NamedTuple):
    """Stored tensors of two methods are taken for one buffer if they agree in these."""

    name: str
    dtype: str
    shape: tuple[int, ...]


def named_buffers(model: MethodModel) -> list[MutableBuffer]:
    """Return the method's mutable buffers. If none has a name, take the record's, provided that their types match."""
    assert model.method is not None
    buffers = mutable_buffers(model.method)
    if not buffers or any(buffer.name for buffer in buffers) or model.graph is None:
        return buffers
    graph = model.graph.graph
    mutated = {port.target for port in graph.outputs if port.kind == "buffer_mutation"}
    recorded = {target: graph.types.get(value) for value, target in graph.weights.items() if target in mutated}
    if list(recorded.values()) != [buffer.tensor.type for buffer in buffers]:
        return buffers
    return [replace(buffer, name=name) for buffer, name in zip(buffers, recorded, strict=True)]


def shared_arena_note(methods: list[str], *, counted_under: str) -> str:
    return f"Arena {SHARED_ARENA} is the state that {listed(methods)} share; it counts once, under {counted_under}."


def separate_state_notes(profile: Profile) -> list[str]:
    """Return a note if methods each hold their own copy of a buffer that one of them changes.

    Buffers are known by the program's names for them, or the record's. With neither, or no program, there is no note.
    """
    program = profile.capture.program
    if program is None or len(program.methods) < 2 or methods_with_shared_arena(program):
        return []
    changed = {buffer for model in profile.models.values() for buffer in _changed(model)}
    if not changed:
        return []
    holders: dict[_BufferIdentity, list[str]] = defaultdict(list)
    for model in profile.models.values():
        for buffer in _held(model) & changed:
            holders[buffer].append(model.name)
    copied = {buffer.name: methods for buffer, methods in holders.items() if len(methods) > 1}
    if not copied:
        return []
    methods = [name for name in program.methods if any(name in owners for owners in copied.values())]
    return [
        f"Methods {listed(methods)} hold separate copies of {listed(sorted(copied))}, so none sees what another writes "
        "there. If they should, export with ExecuTorch's MemoryPlanningPass(share_mutable_buffers=True)."
    ]


def _changed(model: MethodModel) -> set[_BufferIdentity]:
    assert model.method is not None
    # An application supplies a buffer that is not planned, and may give one to several methods.
    planned = [buffer for buffer in mutable_buffers(model.method) if buffer.tensor.placement]
    if not planned:
        return set()
    if model.graph is None or any(buffer.name for buffer in planned):
        return {_identity_of(buffer.tensor) for buffer in planned if buffer.name}
    mutated = {port.target for port in model.graph.graph.outputs if port.kind == "buffer_mutation"}
    return {buffer for buffer in _used_in_record(model) if buffer.name in mutated}


def _held(model: MethodModel) -> set[_BufferIdentity]:
    """A method that only reads a buffer holds it too, as a constant."""
    assert model.method is not None
    tensors = (value for value in model.method.values if isinstance(value, Tensor))
    stored = (tensor for tensor in tensors if tensor.placement or tensor.is_constant)
    return {_identity_of(tensor) for tensor in stored if tensor.name} | _used_in_record(model)


def _used_in_record(model: MethodModel) -> set[_BufferIdentity]:
    if model.graph is None:
        return set()
    graph = model.graph.graph
    mutated = {port.target for port in graph.outputs}
    return {
        _BufferIdentity(target, graph.types[value].dtype, graph.types[value].shape)
        for value, target in graph.weights.items()
        if value in graph.types and (value in graph.consumers or value in graph.output_names or target in mutated)
    }


def _identity_of(tensor: Tensor) -> _BufferIdentity:
    return _BufferIdentity(tensor.name, tensor.dtype.name, tensor.shape)
