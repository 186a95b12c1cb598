"""The nodes that an operator may have been made from, going by its op, its shapes and its settings alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from etscope.backends.op_keys import op_key
from etscope.backends.vulkan.copies import is_copy
from etscope.backends.vulkan.operators import Operator, Slot
from etscope.backends.vulkan.partition import VulkanPartition
from etscope.etrecord.graph import Node, Ref
from etscope.ops import kinds
from etscope.tensors.data import TensorType

_SETTINGS = ("dim", "dims", "start", "end", "index", "kernel_size", "stride", "padding", "dilation", "groups")
_TRANSPOSES = ("permute_copy", "t_copy")
_ATTENTION = ("custom_sdpa", "sdpa_with_kv_cache")
_CACHES = ((1, 0), (2, 0))  # An attention's keys and values.
_QUANTIZED_EMBEDDING_INDICES = (3, 0)
_MAX_TAIL = 4  # A reshape, a batch norm, an activation, and one to spare. It also ends a loop in a damaged graph.
_DATA: Slot = (0, 0)
_WEIGHT: Slot = (1, 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class OperatorOrigin:
    """One way in which an operator may have come from the record."""

    nodes: tuple[Node, ...]  # The one that gives its layer, then those that are fused into it.
    tail: tuple[Node, ...] = ()  # Fused too, unless they have operators of their own.
    operands: dict[Slot, str]  # The record's value behind each input for which that is known.
    place: Node  # The compiler puts the operator where this node was. Its outputs are the operator's.
    is_bias: bool = False  # It only adds the bias of `nodes[0]`, which has another operator.

    def results(self, output: int) -> list[str]:
        """Return the values that one of the operator's outputs may be."""
        values = list(self.place.outputs[output : output + 1])
        if output > 0:
            return values
        return values + [node.outputs[0] for node in (*self.nodes[1:], *self.tail) if node.outputs]


def origins_of(operator: Operator, partition: VulkanPartition) -> list[OperatorOrigin]:
    if operator.op == "linear":
        return list(_linear_layers(operator, partition))
    if operator.op == "convolution":
        return list(_convolutions(operator, partition))
    if operator.op == "rms_norm":
        return list(_rms_norms(operator, partition)) or list(_same_ops(operator, partition))
    if operator.op in _ATTENTION:
        return list(_attentions(operator, partition))
    if operator.name == "embedding_q4gsw":
        return list(_quantized_embeddings(operator, partition))
    return list(_same_ops(operator, partition))


def biases_of(operator: Operator, partition: VulkanPartition) -> list[OperatorOrigin]:
    """An 8-bit or 4-bit product that takes no bias is followed by an `add` that no node stands for."""
    return [
        OperatorOrigin(nodes=(node,), operands={_DATA: node.outputs[0]}, place=node, is_bias=True)
        for node in partition.by_op.get("addmm", []) + partition.by_op.get("linear", [])
        if node.outputs
        and isinstance(bias := node.argument("self" if node.op == "addmm" else "bias"), Ref)
        and _same_shape(operator.input_type(1), partition.type_of(bias.name))
    ]


def _same_ops(operator: Operator, partition: VulkanPartition) -> Iterator[OperatorOrigin]:
    """A reshape may have been moved across an elementwise op of one tensor."""
    is_unary = operator.op in kinds.ELEMENTWISE and len(operator.inputs) == 1
    fits = _same_size if is_unary else _same_shape
    for node in partition.by_op.get(operator.op, ()):
        operands = _operands(operator, node)
        pairs = [(operator.inputs[slot].type, value) for slot, value in operands.items()]
        pairs += zip([tensor.type for tensor in operator.outputs[:1]], node.outputs, strict=False)
        if not all(fits(compiled, partition.type_of(value)) for compiled, value in pairs):
            continue
        if operator.is_quantized:  # Its other arguments are scales and zero points.
            tail = _tail(node, partition, kinds.CLAMPS) if operator.op == "add" else ()
            yield OperatorOrigin(nodes=(node,), tail=tail, operands=operands, place=node)
        elif _same_settings(operator, node):
            yield OperatorOrigin(nodes=(node,), operands=operands, place=node)


def _convolutions(operator: Operator, partition: VulkanPartition) -> Iterator[OperatorOrigin]:
    for node in partition.by_op.get("convolution", ()):
        recorded = [*partition.graph.types_of(node.inputs[:2]), *partition.graph.types_of(node.outputs)]
        compiled = [*operator.input_types[:2], operator.output_type]
        if len(node.inputs) < 2 or len(compiled) != len(recorded) or not all(map(_same_shape, compiled, recorded)):
            continue
        if not _same_number_format(operator, node.inputs[1], partition):
            continue
        if operator.is_quantized:
            tail = _tail(node, partition, kinds.CLAMPS)
            yield OperatorOrigin(nodes=(node,), tail=tail, operands={_DATA: node.inputs[0]}, place=node)
        elif _same_settings(operator, node):
            yield from _float_convolution(operator, node, partition)


def _float_convolution(operator: Operator, node: Node, partition: VulkanPartition) -> Iterator[OperatorOrigin]:
    operands = _operands(operator, node)
    if operator.name != "conv_with_clamp":
        yield OperatorOrigin(
            nodes=(node,), tail=_tail(node, partition, kinds.BATCH_NORMS), operands=operands, place=node
        )
        return
    tail = _tail(node, partition, kinds.BATCH_NORMS | kinds.CLAMPS)
    clamps = [position for position, follower in enumerate(tail) if follower.operator in kinds.CLAMPS]
    if clamps:
        yield OperatorOrigin(nodes=(node, *tail[: clamps[0] + 1]), operands=operands, place=node)


def _linear_layers(operator: Operator, partition: VulkanPartition) -> Iterator[OperatorOrigin]:
    fusable = kinds.CLAMPS if operator.is_quantized else kinds.BATCH_NORMS
    for node in partition.places:
        if node.operator not in kinds.MATRIX_PRODUCTS or not node.outputs:
            continue
        matrices = node.inputs[1:] if node.operator in kinds.BIAS_FIRST else node.inputs
        if len(matrices) < 2 or not _same_product(operator, matrices[0], node.outputs[0], partition):
            continue
        weight = matrices[1] if node.op == "linear" else _untransposed(matrices[1], partition)
        if not _same_number_format(operator, weight, partition):
            continue
        operands = {_DATA: matrices[0]}
        if not operator.is_quantized:
            operands[_WEIGHT] = weight
        yield OperatorOrigin(nodes=(node,), tail=_tail(node, partition, fusable), operands=operands, place=node)


def _rms_norms(operator: Operator, partition: VulkanPartition) -> Iterator[OperatorOrigin]:
    """Find the pattern `x * rsqrt(mean(x ** 2) + epsilon) * weight`."""

    def makers(node: Node, *ops: str) -> list[Node]:
        sources = dict.fromkeys(map(partition.maker, node.inputs))
        return [maker for maker in sources if maker and maker in partition and op_key(maker) in ops and maker.inputs]

    for last in partition.by_op.get("mul", ()):
        chains: list[tuple[Node, ...]] = [(last,)]
        for ops in (["mul"], ["rsqrt"], ["add"], ["mean"], ["pow", "mul"]):
            chains = [(maker, *chain) for chain in chains for maker in makers(chain[0], *ops)]
        for chain, result in product(chains, last.outputs):
            if _same_shape(operator.output_type, partition.type_of(result)):
                yield OperatorOrigin(nodes=chain, operands={_DATA: chain[0].inputs[0]}, place=last)


def _attentions(operator: Operator, partition: VulkanPartition) -> Iterator[OperatorOrigin]:
    """The updates of the cache are fused into the attention that reads it, which then takes their values."""
    for node in partition.by_op.get("custom_sdpa", ()):
        operands = _operands(operator, node)
        updates = []
        updated_caches = _CACHES if operator.op == "sdpa_with_kv_cache" else ()
        for slot in updated_caches:
            update = partition.maker(operands.pop(slot, ""))
            if update and update in partition and update.wrapped and update.inputs:
                operands[slot] = update.inputs[0]
                updates.append(update)
        shared = {slot: operands[slot] for slot in (_DATA, *_CACHES) if slot in operands}
        yield OperatorOrigin(nodes=(node,), tail=tuple(updates), operands=shared, place=node)


def _quantized_embeddings(operator: Operator, partition: VulkanPartition) -> Iterator[OperatorOrigin]:
    for node in partition.by_op.get("embedding", []) + partition.by_op.get("embedding_4bit", []):
        indices = node.argument("indices")
        results = partition.graph.types_of(node.outputs)
        if isinstance(indices, Ref) and results and _same_shape(operator.output_type, results[0]):
            yield OperatorOrigin(nodes=(node,), operands={_QUANTIZED_EMBEDDING_INDICES: indices.name}, place=node)


def _operands(operator: Operator, node: Node) -> dict[Slot, str]:
    """Return the node's value for each input of an operator whose arguments begin as the node's do."""
    operands = {}
    for position, (_, argument) in enumerate(node.arguments):
        for item, value in enumerate(argument if isinstance(argument, list) else [argument]):
            if isinstance(value, Ref) and (position, item) in operator.inputs:
                operands[position, item] = value.name
    return operands


def _tail(node: Node, partition: VulkanPartition, fusable: kinds.OpKind) -> tuple[Node, ...]:
    """Return the nodes of this kind that follow a node, each the only user of the one before it."""
    tail = []
    for _ in range(_MAX_TAIL):
        users = partition.graph.users(node)
        if len(users) != 1 or users[0] not in partition:
            break
        node = users[0]
        if node.operator in fusable:
            tail.append(node)
        elif not is_copy(node):
            break
    return tuple(tail)


def _untransposed(weight: str, partition: VulkanPartition) -> str:
    maker = partition.maker(weight)
    return maker.inputs[0] if maker and maker.op in _TRANSPOSES and maker.inputs else weight


def _same_settings(operator: Operator, node: Node) -> bool:
    for compiled, (name, recorded) in zip(operator.arguments, node.arguments, strict=False):
        if name not in _SETTINGS:
            continue
        if isinstance(compiled, int) and isinstance(recorded, int) and compiled != recorded:
            return False
        if isinstance(compiled, tuple) and isinstance(recorded, list) and list(compiled) != recorded:
            return False
    return True


def _same_number_format(operator: Operator, weight: str, partition: VulkanPartition) -> bool:
    """A float operator may still take a quantized weight, once a shader has dequantized it."""
    stored = partition.type_of(partition.original(weight))
    is_float = stored is not None and "float" in stored.dtype
    if operator.is_quantized:
        return any(copy.is_quantization for copy in partition.copies_before(weight))
    compiled = operator.inputs.get(_WEIGHT)
    return is_float or compiled is None or not compiled.is_stored


def _same_product(operator: Operator, data: str, result: str, partition: VulkanPartition) -> bool:
    """The operator may take and make its rows in another shape than the node."""
    types = operator.input_type(0), operator.output_type, partition.type_of(data), partition.type_of(result)
    shaped = [tensor for tensor in types if tensor and tensor.shape]
    if len(shaped) < len(types):
        return False
    rows_in, rows_out, recorded_in, recorded_out = shaped
    if not recorded_in.dynamic and not recorded_out.dynamic:
        return _same_size(rows_in, recorded_in) and _same_size(rows_out, recorded_out)
    weight = operator.inputs.get(_WEIGHT)
    if not operator.is_quantized and not (weight and weight.is_stored):
        return True  # Any of its sizes may be dynamic.
    features = recorded_in.shape[-1], recorded_out.shape[-1]
    return rows_in.shape[-1] == features[0] and rows_out.numel * features[0] == rows_in.numel * features[1]


def _same_size(compiled: TensorType | None, recorded: TensorType | None) -> bool:
    """A dynamic tensor always fits, since the record has an example's sizes and the delegate their bounds."""
    return compiled is None or recorded is None or recorded.dynamic or compiled.numel == recorded.numel


def _same_shape(compiled: TensorType | None, recorded: TensorType | None) -> bool:
    if compiled is None or recorded is None or recorded.dynamic:
        return True
    return squeezed(compiled) == squeezed(recorded)


def squeezed(tensor: TensorType) -> tuple[int, ...]:
    return tuple(size for size in tensor.shape if size != 1)
