"""The program's memory plan: where each tensor lies, when it is alive, and each arena's peak."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from etscope.errors import UsageError
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex, Layer
from etscope.etrecord.provenance import common_ancestor
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.memory.sizes import MAX_BYTES, Sizes, chosen_models, record_notes
from etscope.program.lifetimes import Lifetime, lifetimes
from etscope.program.model import Method, Tensor
from etscope.support.garbage import gc_paused
from etscope.support.results import Word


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
class Plan(Sizes[PlannedTensor]):
    """The tensors that are alive at their arena's peak come first, and the largest first."""

    row_type = PlannedTensor
    size_columns = ("offset", "bytes")
    arenas: Sequence[Arena]


@dataclass(frozen=True, eq=False, kw_only=True)
class Arenas(Sizes[Arena]):
    row_type = Arena
    size_columns = ("bytes", "peak_bytes", "gap_bytes")


@gc_paused()
def memory_plan(profile: Profile, method: str | None) -> Plan:
    models = chosen_models(profile, method)
    program_name = profile.capture.require_program("memory").name
    tensors: list[PlannedTensor] = []
    arenas: list[Arena] = []
    for model in models:
        assert model.method is not None
        for number, own in _tensors_by_arena(program_name, model).items():
            arena = _measure_arena(model.method, number, own)
            arenas.append(arena)
            tensors += [_mark_if_at_peak(tensor, arena) for tensor in own]
    tensors.sort(key=lambda tensor: (not tensor.at_peak, -tensor.bytes))
    return Plan(rows=tensors, arenas=arenas, notes=record_notes(profile) + _plan_notes(models, tensors))


def arena_table(profile: Profile, method: str | None) -> Arenas:
    plan = memory_plan(profile, method)
    return Arenas(rows=plan.arenas, notes=plan.notes)


def _plan_notes(models: list[MethodModel], tensors: list[PlannedTensor]) -> list[str]:
    notes = []
    backends = sorted({delegate.backend for model in models if model.method for delegate in model.method.delegates})
    if backends:
        notes.append(
            f"The plan ends at each delegate's boundary: {', '.join(backends)} allocates its inner tensors, "
            "its workspace and any repacked copy of its weights out of sight."
        )
    if any(row.tensor.endswith("*") for row in tensors):
        notes.append("Dynamic tensors (*) are planned at their upper bounds.")
    return notes


def _tensors_by_arena(program_name: str, model: MethodModel) -> dict[int, list[PlannedTensor]]:
    """Every arena that has a size or a tensor, in order."""
    method = model.method
    assert method is not None
    found: dict[int, list[PlannedTensor]] = defaultdict(list)
    for index, life in lifetimes(method).items():
        tensor = method.values[index]
        if not isinstance(tensor, Tensor) or tensor.placement is None:
            continue
        if max(tensor.placement.offset, tensor.type.nbytes) > MAX_BYTES:
            cause = f"its plan puts a {tensor.type} at offset {tensor.placement.offset}, which cannot be"
            raise UsageError(program_name, cause, "Copy or export it again.")
        layer = _layer_that_makes(model, tensor, life)
        row = PlannedTensor(
            method=method.name,
            arena=tensor.placement.arena,
            offset=tensor.placement.offset,
            bytes=tensor.type.nbytes,
            first_instruction=life.first,
            last_instruction=life.last,
            module=layer.module,
            op=_op_that_makes(model, life),
            tensor=str(tensor.type),
            role=_role(method, index, life),
            source=layer.source,
        )
        found[row.arena].append(row)
    sized = {number for number, size in enumerate(method.arena_sizes) if size}
    return {number: found[number] for number in sorted(found.keys() | sized)}


def _measure_arena(method: Method, number: int, tensors: list[PlannedTensor]) -> Arena:
    size = method.arena_sizes[number] if number < len(method.arena_sizes) else 0
    alive = _bytes_alive(tensors, len(method.instructions))
    peak = int(min(alive.max(), MAX_BYTES))
    return Arena(
        method=method.name,
        arena=number,
        bytes=size,
        peak_bytes=peak,
        peak_instruction=int(alive.argmax()),
        gap_bytes=size - peak,
    )


def _bytes_alive(tensors: list[PlannedTensor], instruction_count: int) -> np.ndarray:
    """During each instruction."""
    # Room for the moment after the last instruction, even in a method that has inputs and no instructions.
    change = np.zeros(instruction_count + 2)
    taken_until: dict[tuple[int, int], int] = {}
    for tensor in sorted(tensors, key=lambda tensor: tensor.first_instruction):
        place = tensor.offset, tensor.bytes  # An in-place op's result lies on its input, and counts once.
        start = max(tensor.first_instruction, taken_until.get(place, -1) + 1)
        if start <= tensor.last_instruction:
            change[start] += tensor.bytes
            change[tensor.last_instruction + 1] -= tensor.bytes
            taken_until[place] = tensor.last_instruction
    return np.cumsum(change)


def _mark_if_at_peak(tensor: PlannedTensor, arena: Arena) -> PlannedTensor:
    if tensor.first_instruction <= arena.peak_instruction <= tensor.last_instruction:
        return replace(tensor, at_peak=True)
    return tensor


def _role(method: Method, index: int, life: Lifetime) -> TensorRole:
    if life.is_state:
        return TensorRole.STATE
    if index in method.inputs:
        return TensorRole.INPUT
    if index in method.outputs:
        return TensorRole.OUTPUT
    return TensorRole.TEMPORARY


def _op_that_makes(model: MethodModel, life: Lifetime) -> str | None:
    """For a delegate's output, the backend."""
    if life.writer is None or model.listing is None:
        return None
    entry = model.listing[life.writer]
    return entry.op or entry.backend


def _layer_that_makes(model: MethodModel, tensor: Tensor, life: Lifetime) -> Layer:
    if life.writer is None:
        is_named_buffer = life.is_state and tensor.name
        return Layer(module=tensor.name.rpartition(".")[0]) if is_named_buffer else Layer()
    if model.graph and life.writer in model.maps.delegates:
        return _layer_inside_delegate(model.graph, set(model.maps.handles.get(life.writer, ())), tensor)
    link = model.links({}).by_instruction.get(life.writer)
    return link.layer if link else Layer()


def _layer_inside_delegate(index: GraphIndex, handles: set[int], output: Tensor) -> Layer:
    """No file says which node makes a delegate's output. Take those whose result has its shape and leaves the delegate.

    If they are of several layers, the answer is the smallest module that holds them all.
    """

    def has_its_shape(node: Node) -> bool:
        return any(result.dynamic or result.shape == output.shape for result in index.output_types(node))

    def leaves_delegate(node: Node) -> bool:
        is_returned = any(name in index.graph.output_names for name in node.outputs)
        return is_returned or any(user.handle not in handles for user in index.graph.users(node))

    fitting = [node for node in index.nodes(tuple(handles)) if has_its_shape(node)]
    leaving = [node for node in fitting if leaves_delegate(node)]
    layers = [index.layer(node) for node in leaving or fitting]
    places = {(layer.module, layer.source) for layer in layers if layer.module is not None}
    if len(places) == 1:
        module, source = places.pop()
        return Layer(module=module, source=source)
    return Layer(module=common_ancestor({module for module, _ in places}))
