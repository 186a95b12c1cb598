"""Every use of a stored weight, by an operator or inside a delegate."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from etscope.capture.opening import Capture
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import principal
from etscope.inspector.attribution.delegates import delegate_site, event_reader, reading_payload
from etscope.inspector.attribution.model import MethodModel
from etscope.ops.names import OpName
from etscope.program.dataflow import accesses, tensors_among
from etscope.program.model import Delegate, DelegateCall, KernelCall, Tensor
from etscope.tensors.matrix import StoredMatrix

# Where each number starts in a byte of a packed embedding table.
_SHIFTS_OF_OP = {"embedding_4bit": (4, 0), "embedding_2bit": (0, 2, 4, 6)}


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightUse:
    """One instruction's use of one weight."""

    identity: Hashable  # Equal for the uses of the same stored bytes.
    model: MethodModel
    instruction: int
    module: str | None = None
    node: Node | None = None
    operator: OpName | None = None
    stored_in: str  # "constants", "weights file" or a delegate's backend.
    bytes: int
    matrix: StoredMatrix | None = None
    is_opaque: bool = False  # It is a whole payload, code and all, that nothing here can read.


def weight_uses(capture: Capture, models: Iterable[MethodModel]) -> list[WeightUse]:
    """List the uses in the order of the methods and of their instructions."""
    named_data = capture.named_data
    program_name = capture.require_program("memory").name
    return [use for model in models for use in _uses(program_name, model, named_data)]


def first_uses(uses: Iterable[WeightUse]) -> list[WeightUse]:
    """Keep one use of each stored copy, so a weight that layers or methods share counts for the first."""
    first: dict[Hashable, WeightUse] = {}
    for use in uses:
        first.setdefault(use.identity, use)
    return list(first.values())


def _uses(program_name: str, model: MethodModel, named_data: Mapping[str, memoryview]) -> Iterator[WeightUse]:
    method = model.method
    assert method is not None
    links = model.links({}).by_instruction
    for number, (instruction, access) in enumerate(zip(method.instructions, accesses(method), strict=True)):
        link = links.get(number)
        operator = instruction.operator if isinstance(instruction, KernelCall) else None
        constants = [tensor for tensor in tensors_among(method, access.reads) if tensor.is_constant]
        for tensor in constants:
            data = named_data.get(tensor.name) if tensor.data is None else tensor.data
            named_owner = tensor.name.rpartition(".")[0] or None
            yield WeightUse(
                identity=_identity(data, tensor.name),
                model=model,
                instruction=number,
                module=link.layer.module if link else named_owner,
                node=link.node if link else None,
                operator=operator,
                stored_in="weights file" if tensor.external else "constants",
                bytes=tensor.type.nbytes,
                matrix=_matrix(tensor, data, operator),
            )
        if isinstance(instruction, DelegateCall):
            with reading_payload(program_name, model, number):
                yield from _uses_in_delegate(model, number, method.delegates[instruction.delegate], named_data)


def _identity(data: memoryview | None, key: str) -> Hashable:
    """Identify a weight by its address, since several keys may name the same bytes; with no bytes, by its key."""
    if data is None:
        return key
    return np.frombuffer(data, np.uint8).ctypes.data, len(data)


def _matrix(tensor: Tensor, data: memoryview | None, operator: OpName | None) -> StoredMatrix | None:
    if data is None or len(tensor.shape) != 2 or len(data) < tensor.type.nbytes or "complex" in tensor.dtype.name:
        return None
    if operator is None or tensor.dtype.name != "uint8":
        return StoredMatrix(tensor.over(data))
    return StoredMatrix(tensor.over(data), _SHIFTS_OF_OP.get(operator.name, ()))


def _uses_in_delegate(
    model: MethodModel, instruction: int, delegate: Delegate, named_data: Mapping[str, memoryview]
) -> Iterator[WeightUse]:
    reader = event_reader(delegate.backend, model.extensions)
    weights = reader.weights(delegate_site(model, instruction), named_data)
    if weights is None:
        yield WeightUse(
            identity=_identity(delegate.payload, ""),
            model=model,
            instruction=instruction,
            stored_in=delegate.backend,
            bytes=len(delegate.payload),
            is_opaque=True,
        )
        return
    graph = model.graph
    for weight in weights:
        node = principal(graph.nodes((weight.handle,))) if graph and weight.handle is not None else None
        yield WeightUse(
            identity=_identity(named_data.get(weight.key), weight.key),
            model=model,
            instruction=instruction,
            module=graph.layer(node).module if graph and node else None,
            node=node,
            operator=node.operator if node else None,
            stored_in=delegate.backend,
            bytes=weight.nbytes,
            matrix=weight.matrix,
        )
