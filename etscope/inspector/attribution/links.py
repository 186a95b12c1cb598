"""Link a method's instructions to the record's nodes, and notice when they are not the same model."""

from collections import defaultdict
from dataclasses import dataclass, field

from etscope.etdump.trace import DELEGATE_CALL, OPERATOR_CALL
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex, Layer, principal
from etscope.etrecord.record import MethodMap
from etscope.inspector.attribution.listing import Entry, Listing, has_jumps
from etscope.ops import kinds

# Passes that run after the record is taken add these, or turn other ops into them.
_ADDED_LATER = frozenset(
    "copy copy_ clone _clone_dim_order _to_copy _to_dim_order_copy view_copy et_view permute_copy expand_copy "
    "select_copy slice_copy squeeze_copy unsqueeze_copy alias_copy detach_copy scalar_tensor full empty "
    "_empty_dim_order".split()
)
# Ops that a partitioner keeps whole in the record, and that are decomposed if it then leaves them out.
_DECOMPOSED_LATER = frozenset(
    "linear matmul scaled_dot_product_attention hardswish hardsigmoid prelu silu max_pool2d upsample_bilinear2d "
    "upsample_nearest2d layer_norm rms_norm instance_norm group_norm pixel_shuffle pixel_unshuffle elu leaky_relu "
    "adaptive_avg_pool2d einsum".split()
)
_TOLERATED_CONFLICTS = 0.02  # A share of the operators, for custom passes; these instructions get no layer.


@dataclass
class Link:
    layer: Layer
    nodes: list[Node]  # All that have its handle.
    node: Node | None  # The one that it is, if that is certain.


@dataclass
class Links:
    by_instruction: dict[int, Link] = field(default_factory=dict)
    conflicts: list[str] = field(default_factory=list)
    refusal: str | None = None  # Why the record cannot be this method's.


def link(listing: Listing, maps: MethodMap, graph: GraphIndex, *, complete: bool) -> Links:
    """`complete` says that `listing` has every instruction of the method."""
    links = Links(refusal=_structure_conflict(listing, maps, complete))
    unmapped: dict[str, list[int]] = defaultdict(list)
    has_bodies = any(node.subgraphs for node in graph.graph.nodes)
    operators = {number: entry for number, entry in listing.items() if entry.call == OPERATOR_CALL}
    for number, entry in operators.items():
        nodes = graph.nodes(maps.handles.get(number, ()))
        if not nodes:
            if entry.op and not entry.is_primitive:
                unmapped[entry.op].append(number)
        elif conflict := _conflict(entry, nodes, graph):
            links.conflicts.append(f"instruction {number} {conflict}")
        else:
            same = same_op(entry, nodes)
            main = same[0] if same else principal(nodes)
            assert main is not None
            links.by_instruction[number] = Link(graph.layer(main), nodes, same[0] if len(same) == 1 else None)
    mapped = {handle for handles in maps.handles.values() for handle in handles}
    free = [node for node in graph.owner if node.handle not in mapped]
    for op, numbers in unmapped.items():
        # The emitter maps nothing inside a branch or a loop, but emits those nodes in order.
        candidates = [node for node in free if node.op == op]
        if has_bodies and len(candidates) == len(numbers):
            for number, node in zip(sorted(numbers), candidates, strict=True):
                links.by_instruction[number] = Link(graph.layer(node).inferred(), [node], node)
        elif not _may_lack_a_node(op, graph, has_bodies):
            links.conflicts += [f"instruction {number} is {op}, which the record does not have" for number in numbers]
    if not links.refusal and len(links.conflicts) > _TOLERATED_CONFLICTS * len(operators):
        links.refusal = links.conflicts[0]
    return links


def _may_lack_a_node(op: str, graph: GraphIndex, has_bodies: bool) -> bool:
    if op in _ADDED_LATER:
        return True
    if any(node.op == op for node in graph.owner):
        return has_bodies
    return any(node.is_quantization for node in graph.owner)  # A late fusion, such as embedding_byte.


def _structure_conflict(listing: Listing, maps: MethodMap, complete: bool) -> str | None:
    for number, entry in listing.items():
        delegate = maps.delegates.get(number)
        if delegate and (entry.call != DELEGATE_CALL or entry.backend not in (None, delegate.backend)):
            return f"instruction {number} is {entry.backend or entry}, and a call to {delegate.backend} in the record"
        if not delegate and entry.call == DELEGATE_CALL and (number in maps.handles or not has_jumps(listing)):
            return f"instruction {number} is a delegate call, and is not one in the record"
    if complete and (missing := maps.handles.keys() - listing.keys()):
        return f"the record has an instruction {max(missing)}, and there are only {len(listing)}"
    return None


def same_op(entry: Entry, nodes: list[Node]) -> list[Node]:
    op = "view_copy" if entry.op == "et_view" else (entry.op or "").removesuffix("_")
    same = [node for node in nodes if node.op == op]
    return same if same or entry.op else nodes[: len(nodes) == 1]


def _conflict(entry: Entry, nodes: list[Node], graph: GraphIndex) -> str | None:
    if entry.op is None or entry.is_primitive or entry.op in _ADDED_LATER or entry.op in kinds.QUANTIZATION:
        return None
    if any(node.op in _DECOMPOSED_LATER or node.subgraphs for node in nodes):
        return None
    same = same_op(entry, nodes)
    if not same:
        # Quantized patterns are fused late, under names such as embedding_byte and quantized_add.
        fused = any(node.is_quantization or node.op.strip("_") in entry.op for node in nodes)
        return None if fused else f"is {entry.op}, and {nodes[0].op} in the record"
    theirs = [types[0] for node in same if (types := graph.output_types(node))]
    if entry.outputs and theirs and not any(each.dynamic for each in (entry.outputs[0], *theirs)):
        if entry.outputs[0].numel not in [each.numel for each in theirs]:
            return f"({entry.op}) makes a {entry.outputs[0]}, and a {theirs[0]} in the record"
    return None
