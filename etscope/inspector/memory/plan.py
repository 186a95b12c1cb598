"""The program's memory plan: where each tensor lies, when it is alive, and each arena's peak."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from etscope.errors import UsageError
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.memory.makers import layer_that_makes, op_that_makes
from etscope.inspector.memory.overlaps import overlap_notes
from etscope.inspector.memory.sizes import MAX_BYTES, chosen_models, delegate_notes, record_notes
from etscope.inspector.memory.state import named_buffers, separate_state_notes, shared_arena_note
from etscope.program.lifetimes import Lifetime, lifetimes
from etscope.program.model import Method, Tensor
from etscope.program.state import SHARED_ARENA, methods_with_shared_arena, mutable_buffers
from etscope.support.garbage import gc_paused
from etscope.support.results import Result, Word


class TensorRole(Word):
    STATE = "state"
    INPUT = "input"
    OUTPUT = "output"
    TEMPORARY = "temporary"


@dataclass(frozen=True, kw_only=True)
class PlannedTensor:
    """`module`, `op` and `source` are those of the instruction that makes it."""

    method: str
    arena: int
    offset: int
    bytes: int
    first_instruction: int
    last_instruction: int
    module: str | None
    at_peak: bool = False
    op: str | None
    tensor: str  # Its dtype and shape, and a * if it is dynamic.
    role: TensorRole
    source: str | None


@dataclass(frozen=True, kw_only=True)
class Arena:
    method: str
    arena: int
    bytes: int
    peak_bytes: int  # No plan for this order of instructions can be smaller.
    peak_instruction: int
    gap_bytes: int


@dataclass(frozen=True, eq=False, kw_only=True)
class MemoryPlan(Result[PlannedTensor]):
    """The tensors that are alive at their arena's peak come first, and the largest first."""

    row_type = PlannedTensor
    minor_columns = ("offset", "source")
    arenas: Sequence[Arena]


@dataclass(frozen=True, eq=False, kw_only=True)
class Arenas(Result[Arena]):
    row_type = Arena


@gc_paused()
def memory_plan(profile: Profile, method: str | None) -> MemoryPlan:
    models = chosen_models(profile, method)
    program = profile.capture.require_program("memory")
    with_shared_arena = methods_with_shared_arena(program)
    sharing = [model for model in models if model.name in with_shared_arena]
    tensors: list[PlannedTensor] = []
    arenas: list[Arena] = []
    for model in models:
        assert model.method is not None
        by_arena = tensors_by_arena(program.name, model)
        if sharing and model is sharing[0]:
            by_arena[SHARED_ARENA] = _shared_state(program.name, sharing)
        elif model.name in with_shared_arena:
            del by_arena[SHARED_ARENA]
        for number, in_arena in by_arena.items():
            arena = _measure_arena(model.method, number, in_arena)
            arenas.append(arena)
            tensors += _with_peak_marked(in_arena, arena)
    tensors.sort(key=lambda tensor: (not tensor.at_peak, -tensor.bytes))
    notes = [note for model in models for note in overlap_notes(model)]
    if sharing:
        notes.append(shared_arena_note(with_shared_arena, counted_under=sharing[0].name))
    notes += separate_state_notes(profile) + record_notes(profile) + delegate_notes(models)
    if any(row.tensor.endswith("*") for row in tensors):
        notes.append("Dynamic tensors (*) are planned at their upper bounds.")
    return MemoryPlan(rows=tensors, arenas=arenas, notes=notes)


def arena_table(profile: Profile, method: str | None) -> Arenas:
    plan = memory_plan(profile, method)
    return Arenas(rows=plan.arenas, notes=plan.notes)


def tensors_by_arena(program_name: str, model: MethodModel) -> dict[int, list[PlannedTensor]]:
    """Return the tensors of every arena that has a size or a tensor, in the arenas' order."""
    method = model.method
    assert method is not None
    by_arena: dict[int, list[PlannedTensor]] = defaultdict(list)
    buffer_names = {buffer.index: buffer.name for buffer in named_buffers(model)}
    for index, life in lifetimes(method).items():
        tensor = method.values[index]
        if not isinstance(tensor, Tensor) or tensor.placement is None:
            continue
        if name := buffer_names.get(index):
            tensor = replace(tensor, name=name)
        row = _planned(program_name, model, tensor, life, _role(method, index, life))
        by_arena[row.arena].append(row)
    sized = {number for number, size in enumerate(method.arena_sizes) if size}
    return {number: by_arena[number] for number in sorted(by_arena.keys() | sized)}


def _shared_state(program_name: str, sharing: list[MethodModel]) -> list[PlannedTensor]:
    """List each buffer once, under the first method, as alive throughout it even if only the others use it."""
    first = sharing[0]
    assert first.method is not None
    always = Lifetime(first=0, last=max(len(first.method.instructions) - 1, 0), is_state=True)
    buffers = (buffer for model in sharing if model.method for buffer in mutable_buffers(model.method))
    tensors = {buffer.tensor.placement: buffer.tensor for buffer in buffers}
    return [_planned(program_name, first, tensor, always, TensorRole.STATE) for tensor in tensors.values()]


def _planned(program_name: str, model: MethodModel, tensor: Tensor, life: Lifetime, role: TensorRole) -> PlannedTensor:
    assert tensor.placement is not None
    if max(tensor.placement.offset, tensor.type.nbytes) > MAX_BYTES:
        cause = f"its plan puts a {tensor.type} at offset {tensor.placement.offset}, which cannot be"
        raise UsageError(program_name, cause, "Copy or export it again.")
    layer = layer_that_makes(model, tensor, life)
    return PlannedTensor(
        method=model.name,
        arena=tensor.placement.arena,
        offset=tensor.placement.offset,
        bytes=tensor.type.nbytes,
        first_instruction=life.first,
        last_instruction=life.last,
        module=layer.module,
        op=op_that_makes(model, life),
        tensor=str(tensor.type),
        role=role,
        source=layer.source,
    )


def _measure_arena(method: Method, number: int, tensors: list[PlannedTensor]) -> Arena:
    size = method.arena_sizes[number] if number < len(method.arena_sizes) else 0
    alive = bytes_alive(tensors, len(method.instructions))
    peak = int(min(alive.max(), MAX_BYTES))
    return Arena(
        method=method.name,
        arena=number,
        bytes=size,
        peak_bytes=peak,
        peak_instruction=int(alive.argmax()),
        gap_bytes=size - peak,
    )


def bytes_alive(
    tensors: list[PlannedTensor], instruction_count: int, size: Callable[[PlannedTensor], int] = attrgetter("bytes")
) -> np.ndarray:
    """Return the bytes that are alive during each instruction."""
    # Room for the moment after the last instruction, even in a method that has inputs and no instructions.
    change = np.zeros(instruction_count + 2)
    taken_until: dict[tuple[int, int], int] = {}
    for tensor in sorted(tensors, key=lambda tensor: tensor.first_instruction):
        place = tensor.offset, tensor.bytes  # An in-place op's result lies on its input, and counts once.
        start = max(tensor.first_instruction, taken_until.get(place, -1) + 1)
        if start <= tensor.last_instruction:
            change[start] += size(tensor)
            change[tensor.last_instruction + 1] -= size(tensor)
            taken_until[place] = tensor.last_instruction
    return np.cumsum(change)


def _with_peak_marked(tensors: list[PlannedTensor], arena: Arena) -> list[PlannedTensor]:
    """A view shares its base's bytes, so only the first tensor in each place is marked, and the marked bytes add up."""
    first_in_place: dict[tuple[int, int], PlannedTensor] = {}
    for tensor in sorted(tensors, key=attrgetter("first_instruction")):
        if tensor.first_instruction <= arena.peak_instruction <= tensor.last_instruction:
            first_in_place.setdefault((tensor.offset, tensor.bytes), tensor)
    return [
        replace(tensor, at_peak=True) if first_in_place.get((tensor.offset, tensor.bytes)) is tensor else tensor
        for tensor in tensors
    ]


def _role(method: Method, index: int, life: Lifetime) -> TensorRole:
    if life.is_state:
        return TensorRole.STATE
    if index in method.inputs:
        return TensorRole.INPUT
    if index in method.outputs:
        return TensorRole.OUTPUT
    return TensorRole.TEMPORARY
