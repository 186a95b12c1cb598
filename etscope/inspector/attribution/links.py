"""Link a method's instructions to the record's nodes, and notice when they are not the same model."""

from collections import defaultdict
from dataclasses import dataclass, field

from etscope.etdump.trace import DELEGATE_CALL, OPERATOR_CALL
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex, Layer, principal
from etscope.etrecord.provenance import common_ancestor, common_frames, source_of
from etscope.etrecord.record import MethodMap
from etscope.inspector.attribution.listing import ListedInstruction, Listing, has_jumps
from etscope.inspector.attribution.mutations import possible_nodes
from etscope.ops import kinds
from etscope.ops.kernels import is_familiar
from etscope.ops.names import OpName

TOLERATED_CONFLICTS = 0.02  # A share of the operators, for custom passes; these instructions get no layer.


@dataclass(frozen=True, kw_only=True)
class InstructionLink:
    """An instruction's place in the record."""

    layer: Layer
    nodes: list[Node]  # All that have its handle.
    node: Node | None  # The one that it is, if that is certain.


@dataclass(frozen=True)
class Conflict:
    """An instruction that differs from the record, and so gets no layer."""

    words: str
    is_telling: bool  # Whether it speaks for another model's record, which an unfamiliar op does not.


@dataclass(frozen=True, kw_only=True)
class Links:
    by_instruction: dict[int, InstructionLink] = field(default_factory=dict)
    conflicts: list[Conflict] = field(default_factory=list)
    refusal: str | None = None  # Why the record cannot be this method's.


def link(listing: Listing, maps: MethodMap, graph: GraphIndex, *, complete: bool) -> Links:
    """`complete` says that `listing` has every instruction of the method."""
    operators = {number: entry for number, entry in listing.items() if entry.call == OPERATOR_CALL}
    by_instruction: dict[int, InstructionLink] = {}
    conflicts: list[Conflict] = []
    unmapped: dict[OpName, list[int]] = defaultdict(list)
    for number, entry in operators.items():
        nodes = graph.nodes(maps.handles.get(number, ()))
        if not nodes:
            if entry.operator and entry.op and not entry.is_primitive:
                unmapped[entry.operator].append(number)
        elif conflict := _conflict(entry, nodes, graph):
            ops = [entry.operator, *(node.operator for node in nodes)]
            conflicts.append(Conflict(f"instruction {number} {conflict}", is_telling=all(map(is_familiar, ops))))
        else:
            by_instruction[number] = _link_by_handle(entry, nodes, graph)

    loose = {number: operators[number] for numbers in unmapped.values() for number in numbers}
    for number, nodes in possible_nodes(loose, maps, graph.graph).items():
        by_instruction[number] = _link_to_one_of(nodes, graph)
    by_order = _link_by_order(unmapped, maps, graph)
    conflicts += by_order.conflicts
    refusal = _structure_conflict(listing, maps, complete)
    telling = [conflict.words for conflict in conflicts if conflict.is_telling]
    if refusal is None and len(telling) > TOLERATED_CONFLICTS * len(operators):
        refusal = telling[0]
    return Links(by_instruction=by_order.by_instruction | by_instruction, conflicts=conflicts, refusal=refusal)


def same_op(entry: ListedInstruction, nodes: list[Node]) -> list[Node]:
    """Of the nodes with an instruction's handle, return those that can be the instruction."""
    if not entry.op:
        return list(nodes) if len(nodes) == 1 else []
    op = recorded_name(entry.op).removesuffix("_")  # The record has the functional form of an in-place op.
    return [node for node in nodes if node.op == op]


def recorded_name(op: str) -> str:
    """A view becomes `et_view` only after the record is taken."""
    return "view_copy" if op == "et_view" else op


def _link_by_handle(entry: ListedInstruction, nodes: list[Node], graph: GraphIndex) -> InstructionLink:
    same = same_op(entry, nodes)
    main = same[0] if same else principal(nodes)
    assert main is not None
    return InstructionLink(layer=graph.layer(main), nodes=nodes, node=main if len(same) == 1 else None)


def _link_to_one_of(nodes: list[Node], graph: GraphIndex) -> InstructionLink:
    """An instruction that may be several nodes gets the module and the line that they were all called from."""
    if len(nodes) == 1:
        return InstructionLink(layer=graph.layer(nodes[0]).inferred(), nodes=nodes, node=nodes[0])
    module = common_ancestor({node.module for node in nodes if node.module is not None})
    stack_trace = common_frames([node.stack_trace for node in nodes])
    layer = Layer(module=module, source=source_of(stack_trace), attribution="inferred", stack_trace=stack_trace)
    return InstructionLink(layer=layer, nodes=nodes, node=None)


def _link_by_order(unmapped: dict[OpName, list[int]], maps: MethodMap, graph: GraphIndex) -> Links:
    """The emitter maps nothing inside a branch or a loop, but emits those nodes in order."""
    has_bodies = any(node.subgraphs for node in graph.graph.nodes)
    mapped_handles = {handle for handles in maps.handles.values() for handle in handles}
    unclaimed = [node for node in graph.owner if node.handle not in mapped_handles]
    by_instruction = _link_fused_embeddings(unmapped, unclaimed, graph)
    conflicts = []
    for op, numbers in unmapped.items():
        candidates = [node for node in unclaimed if node.op == op.name]
        if has_bodies and len(candidates) == len(numbers):
            for number, node in zip(sorted(numbers), candidates, strict=True):
                by_instruction[number] = InstructionLink(layer=graph.layer(node).inferred(), nodes=[node], node=node)
        elif not _may_lack_a_node(op, graph, has_bodies):
            lacking = f"is {op.name}, which the record does not have"
            conflicts += [Conflict(f"instruction {number} {lacking}", is_familiar(op)) for number in numbers]
    return Links(by_instruction=by_instruction, conflicts=conflicts)


def _link_fused_embeddings(
    unmapped: dict[OpName, list[int]], unclaimed: list[Node], graph: GraphIndex
) -> dict[int, InstructionLink]:
    """Link quantized embeddings by order: the fusion drops their handles, and keeps their order."""
    numbers = sorted(number for op, calls in unmapped.items() if op in kinds.QUANTIZED_EMBEDDINGS for number in calls)
    nodes = [node for node in unclaimed if node.op == "embedding"]
    if len(numbers) < len(nodes):  # The same pass folds a lookup of constants, such as fixed positions.
        nodes = [node for node in nodes if not graph.graph.constants.issuperset(node.outputs)]
    if len(numbers) != len(nodes):
        return {}
    pairs = zip(numbers, nodes, strict=True)
    return {
        number: InstructionLink(layer=graph.layer(node).inferred(), nodes=[node], node=node) for number, node in pairs
    }


def _may_lack_a_node(op: OpName, graph: GraphIndex, has_bodies: bool) -> bool:
    if op in kinds.ADDED_AFTER_RECORDING:
        return True
    if any(node.wrapped and (node.op == op.name or op in kinds.AROUND_MUTATIONS) for node in graph.owner):
        return True
    recorded = {node.op for node in graph.owner}
    if op.name in recorded:
        return has_bodies
    # The record has a mutating op in its functional form, and the pass that restores it drops the handle.
    if op.name.removesuffix("_") in recorded:
        return True
    return graph.graph.is_quantized  # A late fusion, such as embedding_byte.


def _structure_conflict(listing: Listing, maps: MethodMap, complete: bool) -> str | None:
    """Say where the two disagree on which instructions there are, or on which of them call a delegate."""
    for number, entry in listing.items():
        delegate = maps.delegates.get(number)
        if delegate:
            if entry.call != DELEGATE_CALL or entry.backend not in (None, delegate.backend):
                actual = entry.backend or entry
                return f"instruction {number} is {actual}, and a call to {delegate.backend} in the record"
        elif entry.call == DELEGATE_CALL:
            may_be_in_a_body = number not in maps.handles and has_jumps(listing)
            if not may_be_in_a_body:
                return f"instruction {number} is a delegate call, and is not one in the record"
    missing = maps.handles.keys() - listing.keys()
    if complete and missing:
        return f"the record has an instruction {max(missing)}, and there are only {len(listing)}"
    return None


def _conflict(entry: ListedInstruction, nodes: list[Node], graph: GraphIndex) -> str | None:
    """Say why an instruction cannot be any of the nodes with its handle."""
    if entry.op is None or may_differ_from_the_record(entry, nodes):
        return None
    if same := same_op(entry, nodes):
        return _size_conflict(entry, same, graph)
    # Quantized patterns are fused late, under names such as embedding_byte and quantized_add.
    if any(node.is_quantization or node.op.strip("_") in entry.op for node in nodes):
        return None
    return f"is {entry.op}, and {nodes[0].op} in the record"


def may_differ_from_the_record(entry: ListedInstruction, nodes: list[Node]) -> bool:
    if entry.is_primitive or entry.operator in kinds.ADDED_AFTER_RECORDING or entry.operator in kinds.QUANTIZATION:
        return True
    if any(node.wrapped and node.op != entry.op for node in nodes) and entry.operator in kinds.AROUND_MUTATIONS:
        return True
    return any(node.operator in kinds.DECOMPOSED_AFTER_RECORDING or node.subgraphs for node in nodes)


def _size_conflict(entry: ListedInstruction, nodes: list[Node], graph: GraphIndex) -> str | None:
    recorded = [types[0] for types in map(graph.output_types, nodes) if types]
    if not entry.outputs or not recorded:
        return None
    result = entry.outputs[0]
    if result.dynamic or any(tensor.dynamic or tensor.numel == result.numel for tensor in recorded):
        return None
    return f"({entry.op}) makes a {result}, and a {recorded[0]} in the record"
