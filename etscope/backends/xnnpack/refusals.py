"""What each release's XNNPACK partitioner refuses, as tests on a record's node."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from etscope.backends.events import Refusal
from etscope.etrecord.graph import Graph, Node, Ref
from etscope.ops import kinds
from etscope.ops.names import OpName
from etscope.tensors.data import TensorType

# The ops that it has a rule for, each with the one overload that the rule is for.
_TAKEN: Mapping[str, str] = {
    **dict.fromkeys(
        "abs addmm avg_pool2d bmm cat ceil clamp clone constant_pad_nd convolution cos exp floor gelu hardswish "
        "hardtanh leaky_relu linear log max_pool2d maximum minimum mm neg permute_copy prelu relu rsqrt sigmoid sin "
        "sqrt tanh unsqueeze_copy view_copy _softmax _native_batch_norm_legit_no_training "
        "_clone_dim_order _to_dim_order_copy "
        "quantize_per_tensor dequantize_per_tensor quantize_affine dequantize_affine choose_qparams_affine".split(),
        "default",
    ),
    **dict.fromkeys(("add", "div", "mul", "sub", "slice_copy"), "Tensor"),
    "max": "dim",
    "mean": "dim",
    "pow": "Tensor_Scalar",
    "upsample_bilinear2d": "vec",
}
_FLOATS = ("float32", "float16")
_MAX_DIMENSIONS = 6
_NONE_IN_BFLOAT16 = ("convolution", "avg_pool2d", "max_pool2d", "mean", "upsample_bilinear2d", "_softmax")
_MAX_HOPS = 16  # Longer than any way from a weight to its layer, and an end to a damaged graph that loops.
_INSTEAD = {
    "elu": "Export with ExecuTorch 1.6.0 or later, whose partitioner takes it",
    "squeeze_copy": "Use view or reshape with fixed sizes",
    "select_copy": "Slice one element and reshape it",
    "split_with_sizes_copy": "Take slices",
    "upsample_nearest2d": "Repeat each pixel by multiplying with ones",
    "native_group_norm": "Write it with means over the image, and products",
    "native_layer_norm": "Leave it, since XNNPACK's ops are slower at it than ExecuTorch's optimized kernel",
    "max_pool2d_with_indices": "Do not ask for the indices, if they are not used",
}

_IN_FLOAT32 = "Compute it in float32."
_BFLOAT16_IS_OFF = Refusal("it takes bfloat16 only if asked to", "Lower with XnnpackPartitioner(enable_bf16=True).")

_Check = Callable[[Node, Graph], Iterator[Refusal]]


@dataclass(frozen=True, kw_only=True)
class Partitioner:
    """One release's rules."""

    taken: Mapping[str, str]
    checks: Mapping[str, _Check]  # By op.
    common_checks: Sequence[_Check] = ()
    may_take_bfloat16: bool = False

    def refusal(
        self, op: OpName, inputs: Sequence[TensorType], node: Node | None, graph: Graph | None
    ) -> Refusal | None:
        """Return None if nothing that is known of the op would be refused."""
        if node is None or graph is None:
            return self._of_types(op, inputs) if op.name in self.taken and op in kinds.BUILT_IN else _no_rule(op.name)
        if node.op not in self.taken or node.operator not in kinds.BUILT_IN:
            return _no_rule(node.op if node.operator in kinds.BUILT_IN else str(node.operator))
        overload = node.target.rpartition(".")[2]
        if overload != self.taken[node.op] and not node.is_quantization:
            reason = f"it takes {node.op}.{self.taken[node.op]} only, and this is {node.op}.{overload}"
            return Refusal(reason, "Write it in the form that it takes, such as with a tensor in place of a number.")
        if not graph.scalars.keys().isdisjoint(node.inputs):
            reason = "one of its arguments is a dynamic size"
            return Refusal(reason, "Write that size as -1, or export with fixed sizes.")
        results = () if node.op == "max" else node.outputs[:1]
        tensors = graph.types_of(node.inputs + results)
        by_types, by_checks = self._of_types(node.operator, tensors), self._of_checks(node, graph)
        # A record does not say whether bfloat16 was enabled, so any other reason is the surer one.
        return (by_checks or by_types) if by_types is _BFLOAT16_IS_OFF else (by_types or by_checks)

    def _of_checks(self, node: Node, graph: Graph) -> Refusal | None:
        checks = [*self.common_checks, *([self.checks[node.op]] if node.op in self.checks else [])]
        try:
            return next((refusal for check in checks for refusal in check(node, graph)), None)
        except (LookupError, TypeError, AttributeError):  # The record lacks a shape or an argument.
            return None

    def _of_types(self, op: OpName, tensors: Sequence[TensorType]) -> Refusal | None:
        if op in kinds.QUANTIZATION:
            return None
        dtypes = sorted({tensor.dtype for tensor in tensors})
        if dtypes == ["bfloat16"] and self.may_take_bfloat16:
            is_lacking = op.name in _NONE_IN_BFLOAT16
            return Refusal(f"it has no {op.name} in bfloat16", _IN_FLOAT32) if is_lacking else _BFLOAT16_IS_OFF
        if odd := [dtype for dtype in dtypes if dtype not in _FLOATS]:
            return Refusal(f"it takes float32 and float16 only, and this has {odd[0]}", _IN_FLOAT32)
        if len(dtypes) > 1:
            return Refusal("it mixes float32 and float16", "Keep to one of them.")
        if any(not tensor.numel and not tensor.dynamic for tensor in tensors):
            return Refusal("one of its tensors is empty", "Leave the empty tensor out.")
        return None


def refusal(
    op: OpName, inputs: Sequence[TensorType], node: Node | None, graph: Graph | None, release: str | None
) -> Refusal | None:
    """With no `release`, give only a reason that all known releases agree on. An unknown release gets none."""
    partitioners = [rules for known, rules in PARTITIONERS.items() if release in (None, known)]
    answers = {rules.refusal(op, inputs, node, graph) for rules in partitioners}
    return answers.pop() if len(answers) == 1 else None


def _no_rule(op: str) -> Refusal:
    fix = _INSTEAD.get(
        op, "No faster form of it is known; write the same function with ops that XNNPACK has, if it can be"
    )
    return Refusal(f"it has no rule for {op}", f"{fix}.")


def _shape(node: Node, graph: Graph, position: int = 0) -> tuple[int, ...]:
    return graph.types[node.inputs[position]].shape


def _is_dynamic(node: Node, graph: Graph) -> bool:
    return not graph.symbolic_sizes.keys().isdisjoint(node.inputs + node.outputs)


def _pair(sizes: Any) -> list[int]:
    """One size stands for both the height and the width."""
    return [sizes[0], sizes[-1]]


def _sum(node: Node, graph: Graph) -> Iterator[Refusal]:
    if node.argument("alpha", 1) != 1:
        yield Refusal("its alpha is not 1", "Multiply first, and drop alpha.")


def _average_pool(node: Node, graph: Graph) -> Iterator[Refusal]:
    if node.argument("ceil_mode"):
        yield Refusal("it has ceil_mode=True", "Where the windows fit the input evenly, ceil_mode=False is the same.")
    if node.argument("count_include_pad", True) and any(node.argument("padding", [0])):
        fix = "Pad with F.pad and pool with no padding, which is the same."
        yield Refusal("it counts its zero padding in the average", fix)
    if node.argument("divisor_override") not in (None, math.prod(_pair(node.argument("kernel_size")))):
        yield Refusal("it has a divisor_override", "Drop that, and multiply the result.")


def _max_pool(node: Node, graph: Graph) -> Iterator[Refusal]:
    if node.argument("ceil_mode") and _is_dynamic(node, graph):
        yield Refusal("it has ceil_mode=True on dynamic sizes", "Export with fixed sizes.")
    kernel = _pair(node.argument("kernel_size"))
    if any(step > size for step, size in zip(_pair(node.argument("stride") or kernel), kernel, strict=False)):
        fix = "Pool with a stride of 1, and keep the elements that it would have given."
        yield Refusal("its stride is larger than its kernel", fix)


def _cat(node: Node, graph: Graph) -> Iterator[Refusal]:
    if len(set(node.inputs)) < 2:
        yield Refusal("it joins fewer than two different tensors", "Drop it, or make the second tensor another one.")


def _softmax(node: Node, graph: Graph) -> Iterator[Refusal]:
    if node.argument("dim") not in (-1, len(_shape(node, graph)) - 1):
        reason = f"it is over dim {node.argument('dim')}, and not the last"
        yield Refusal(reason, "Transpose that dim to the end, take the softmax there, and transpose back.")


def _mean(node: Node, graph: Graph) -> Iterator[Refusal]:
    over_image = len(_shape(node, graph)) == 4 and sorted(dim % 4 for dim in node.argument("dim") or []) == [2, 3]
    if not (over_image and node.argument("keepdim")) or node.argument("dtype"):
        reason = "it takes a mean only over the last two of four dims, with keepdim=True and no dtype"
        yield Refusal(reason, "Reshape to that form.")


def _power(node: Node, graph: Graph) -> Iterator[Refusal]:
    exponent = node.argument("exponent")
    if exponent != 2 or not isinstance(exponent, int):
        reason = f"its exponent is {exponent}, and not the integer 2"
        yield Refusal(reason, "Multiply instead (x * x * x), if the exponent is a whole number.")


def _gelu(node: Node, graph: Graph) -> Iterator[Refusal]:
    if graph.types[node.outputs[0]].dtype == "float16":
        yield Refusal("it takes no GELU in float16", _IN_FLOAT32)


def _slice(node: Node, graph: Graph) -> Iterator[Refusal]:
    if node.argument("step", 1) != 1:
        yield Refusal("its step is not 1", "Reshape so that the step becomes a dim, and slice that.")
    yield from _fixed_sizes(node, graph)


def _fixed_sizes(node: Node, graph: Graph) -> Iterator[Refusal]:
    if _is_dynamic(node, graph):
        yield Refusal("its sizes are dynamic", "Export with fixed sizes.")


def _pad(node: Node, graph: Graph) -> Iterator[Refusal]:
    if any(amount < 0 for amount in node.argument("pad")):
        yield Refusal("its padding is negative", "Slice instead.")


def _unsqueeze(node: Node, graph: Graph) -> Iterator[Refusal]:
    if node.argument("dim") not in (-1, len(_shape(node, graph))):
        yield Refusal("its new dim is not the last", "Use view or reshape with fixed sizes.")


def _max(node: Node, graph: Graph) -> Iterator[Refusal]:
    if len(_shape(node, graph)) != 4:
        yield Refusal("its input does not have four dims", "Reshape to four.")
    if any(name in graph.consumers or name in graph.output_names for name in node.outputs[1:]):
        yield Refusal("its indices are used", "Use only the values.")


def _stored_weights(node: Node, graph: Graph) -> Iterator[Refusal]:
    arguments = {"weight": "weight", "mat2": "second matrix", "bias": "bias"}
    if node.op == "addmm":
        arguments["self"] = "bias"
    for argument, what in arguments.items():
        value = node.argument(argument)
        if isinstance(value, Ref) and not _is_stored(value.name, node, graph):
            fix = "Use bmm for a product of two activations." if what == "second matrix" else "Make it a parameter."
            if value.name in graph.constants:
                fix = "Store the result as the parameter."
            yield Refusal(f"its {what} is computed in the graph, and must be a stored tensor", fix)


def _is_stored(name: str, user: Node, graph: Graph) -> bool:
    """The partitioner sees through a dequantization, and through a decomposed linear layer's transpose."""
    for _ in range(_MAX_HOPS):
        maker = graph.producers.get(name)
        if maker is None or not (maker.is_quantization or (maker.handle == user.handle and maker.op == "permute_copy")):
            break
        name = maker.inputs[0]
        user = maker
    return name in graph.weights


def _convolution(node: Node, graph: Graph) -> Iterator[Refusal]:
    yield from _stored_weights(node, graph)
    if len(_shape(node, graph, 1)) > 4:
        yield Refusal("it has only 1-D and 2-D convolutions", "Split it into 2-D ones.")


def _rank(node: Node, graph: Graph) -> Iterator[Refusal]:
    if any(len(tensor.shape) > _MAX_DIMENSIONS for tensor in graph.types_of(node.inputs + node.outputs)):
        yield Refusal(f"one of its tensors has more than {_MAX_DIMENSIONS} dims", "Merge dims that it treats alike.")


def _dynamic_dims(name: str, graph: Graph) -> int:
    return sum(not size.expression.isdigit() for size in graph.symbolic_sizes.get(name, ()))


def _convolution_with_reshapes(node: Node, graph: Graph) -> Iterator[Refusal]:
    yield from _convolution(node, graph)
    if len(_shape(node, graph)) == 3 and _dynamic_dims(node.inputs[0], graph) > 1:
        yield Refusal("it is 1-D, with more than one dynamic dim", "Fix the batch size, or make it a Conv2d.")


def _unsqueeze_as_reshape(node: Node, graph: Graph) -> Iterator[Refusal]:
    yield from _unsqueeze(node, graph)
    if _dynamic_dims(node.outputs[0], graph) > 1:
        yield Refusal("it has more than one dynamic dim", "Fix all sizes but one.")


def _elu(node: Node, graph: Graph) -> Iterator[Refusal]:
    if node.argument("scale", 1) != 1 or node.argument("input_scale", 1) != 1:
        yield Refusal("it has a scale, as SELU and CELU do", "Multiply before and after a plain ELU.")
    if not 0 < node.argument("alpha", 1) < math.inf:
        yield Refusal("its alpha is not a positive number", "Write it with exp, minimum and maximum.")


def _silu(node: Node, graph: Graph) -> Iterator[Refusal]:
    if graph.types[node.outputs[0]].dtype != "float16":
        yield Refusal("it takes a whole SiLU only in float16", "Write it as x * x.sigmoid().")


_CHECKS: Mapping[str, _Check] = {
    **dict.fromkeys(("add", "sub"), _sum),
    **dict.fromkeys(("linear", "addmm", "mm", "prelu"), _stored_weights),
    "avg_pool2d": _average_pool,
    "cat": _cat,
    "constant_pad_nd": _pad,
    "convolution": _convolution,
    "gelu": _gelu,
    "max": _max,
    "max_pool2d": _max_pool,
    "mean": _mean,
    "pow": _power,
    "slice_copy": _slice,
    "unsqueeze_copy": _unsqueeze,
    "upsample_bilinear2d": _fixed_sizes,
    "_softmax": _softmax,
}

# By the first two numbers of ExecuTorch's version.
PARTITIONERS: Mapping[str, Partitioner] = {
    "1.5": Partitioner(taken=_TAKEN, checks=_CHECKS),
    "1.6": Partitioner(
        taken={**_TAKEN, "elu": "default", "silu": "default"},
        checks={
            **_CHECKS,
            "convolution": _convolution_with_reshapes,
            "elu": _elu,
            "silu": _silu,
            "unsqueeze_copy": _unsqueeze_as_reshape,
        },
        common_checks=[_rank],
        may_take_bfloat16=True,
    ),
}
