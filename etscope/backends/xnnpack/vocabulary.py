"""Three names for one piece of work: the graph's op, the payload's node, and the kernel in the trace."""

import re
from dataclasses import dataclass

from etscope.backends.op_keys import op_key
from etscope.etrecord.graph import Node

BATCH_NORM = "_native_batch_norm_legit_no_training"

# Payload node: (kernel families that it can run as, graph ops that it can come from, by `op_key`).
_NODES = {
    "Add": ("add", "add"),
    "Subtract": ("subtract", "sub rsub"),
    "Multiply": ("multiply square", "mul silu"),
    "Div": ("divide multiply", "div"),
    "Minimum": ("minimum clamp", "minimum"),
    "Maximum": ("maximum clamp", "maximum"),
    "FullyConnected": ("fullyconnected dynamicfullyconnected", "linear addmm mm"),
    "BatchMatrixMultiply": ("batchmatrixmultiply fullyconnected dynamicfullyconnected", "bmm matmul"),
    "Conv2d": ("convolution fullyconnected", "convolution"),
    "DepthwiseConv2d": ("convolution", f"convolution {BATCH_NORM}"),
    "ConvTranspose2d": ("deconvolution", "convolution"),
    "Softmax": ("softmax", "_softmax"),
    "Sigmoid": ("sigmoid", "sigmoid silu"),
    "StaticTranspose": ("transpose", "permute_copy t_copy transpose_copy"),
    "Clamp": ("clamp", "relu hardtanh clamp"),
    "StaticResizeBilinear2D": ("resizebilinear", "upsample_bilinear2d"),
    "StaticConstantPad": ("constantpad", "constant_pad_nd"),
    "AvgPooling2d": ("averagepooling", "avg_pool2d"),
    "MaxPooling2d": ("maxpooling", "max_pool2d max_pool2d_with_indices amax max"),
    "ArgMaxPooling2d": ("argmaxpooling", "max max_pool2d_with_indices"),
    "GlobalAvgPooling2d": ("mean meansquared globalaveragepooling", "mean"),
    "Convert": ("convert", "_to_copy _to_dim_order_copy"),
    "StaticReshape": ("staticreshape copy", "view_copy squeeze_copy unsqueeze_copy"),
    "StaticSlice": ("slice", "slice_copy"),
    "Copy": ("copy", "clone _clone_dim_order _to_copy _to_dim_order_copy"),
    "ScaledDotProductAttention": ("scaleddotproductattention", "scaled_dot_product_attention"),
    "Floor": ("floor", "floor"),
    "Ceiling": ("ceiling", "ceil"),
    "SquareRoot": ("squareroot square", "sqrt"),
    "ReciprocalSquareRoot": ("reciprocalsquareroot", "rsqrt"),
    "Square": ("square", "pow"),
    "Hardswish": ("hardswish", "hardswish"),
    "LeakyReLU": ("leakyrelu", "leaky_relu"),
    "PReLU": ("prelu", "prelu _prelu_kernel"),
    "ELU": ("elu", "elu"),
    "Gelu": ("gelu approxgelu", "gelu"),
    "ApproxGelu": ("approxgelu gelu", "gelu"),
    "Negate": ("negate", "neg"),
    "Abs": ("abs", "abs"),
    "Log": ("log", "log"),
    "Exp": ("exp", "exp"),
    "Tanh": ("tanh", "tanh"),
    "Sin": ("sine", "sin"),
    "Cos": ("cosine", "cos"),
} | {f"Concatenate{count}": ("copy", "cat") for count in range(2, 6)}

# Elementwise nodes from one int8 tensor to the next run as a single lookup table, which XNNPACK logs under this name.
LOOKUP_TABLE = "invalidunaryop"
_ELEMENTWISE = (
    "Add Subtract Multiply Div Minimum Maximum Sigmoid Clamp Floor Ceiling SquareRoot ReciprocalSquareRoot Square "
    "Hardswish LeakyReLU ELU Gelu ApproxGelu Negate Abs Log Exp Tanh Sin Cos"
).split()


FAMILIES_OF_NODE = {
    kind: frozenset(families.split() + ([LOOKUP_TABLE] if kind in _ELEMENTWISE else []))
    for kind, (families, _) in _NODES.items()
}
OPS_OF_NODE = {kind: tuple(ops.split()) for kind, (_, ops) in _NODES.items()}
FAMILIES_OF_OP = {
    op: frozenset(family for kind in _NODES if op in OPS_OF_NODE[kind] for family in FAMILIES_OF_NODE[kind])
    for ops in OPS_OF_NODE.values()
    for op in ops
}

# Kernels with weights, which XNNPACK neither adds nor drops.
HEAVY = frozenset(["fullyconnected", "dynamicfullyconnected", "batchmatrixmultiply", "convolution", "deconvolution"])
# Kernels that the compiler or XNNPACK adds on its own account.
ADDED_ROLES = {"transpose": "layout", "packlh": "layout", "convert": "conversion"}
# As it loads, XNNPACK moves one of these ops into the kernel that takes its result.
TAKES_IN = {"meansquared": ("pow", "mul"), "convolution": ("constant_pad_nd",)}
KNOWN_FAMILIES = frozenset(ADDED_ROLES).union(*FAMILIES_OF_NODE.values())

_KERNEL_NAME = re.compile(r"[A-Z][\w ]{1,60} \(N[A-Z2]+(, \w+){0,6}\)( [\w ]{1,40})? #\d+")
_QUANTIZED_TYPE = re.compile(r", P?Q[A-Z]+\d")  # Such as QS8 or QD8, among a kernel's types.
_NODE_EVENT = re.compile(r"(\w+) \(node (\d{1,9})\)")


@dataclass(frozen=True)
class NodeEvent:
    kind: str
    position: int  # Among the payload's nodes.


def families_of(node: Node) -> frozenset[str]:
    """Return the kernel families that a node of the graph can run as; none if XNNPACK lacks its op."""
    return FAMILIES_OF_OP.get(op_key(node), frozenset())


def is_origin_of(node: Node, kind: str) -> bool:
    """Whether a node of the graph can become a payload node of this kind."""
    return op_key(node) in OPS_OF_NODE.get(kind, ())


def node_event(kind: str, position: int) -> str:
    """The reference runtime names its events after the payload's nodes, so they need no alignment."""
    return f"{kind} (node {position})"


def parse_node_event(name: str) -> NodeEvent | None:
    match = _NODE_EVENT.fullmatch(name)
    return NodeEvent(kind=match[1], position=int(match[2])) if match else None


def looks_like_kernel(name: str) -> bool:
    return _KERNEL_NAME.fullmatch(name) is not None


def is_quantized(kernel_name: str) -> bool:
    return _QUANTIZED_TYPE.search(kernel_name) is not None


def family(kernel_name: str) -> str:
    """`Fully Connected (NC, F32) GEMM #2` is of the family `fullyconnected`."""
    return _before_types(kernel_name).replace(" ", "").lower()


def family_title(kernel_name: str) -> str:
    """Return all that the name says of the op: `Fully Connected` may be a linear layer or a 1x1 convolution."""
    return "Lookup Table" if family(kernel_name) == LOOKUP_TABLE else _before_types(kernel_name)


def _before_types(kernel_name: str) -> str:
    return re.split(r"[(#]", kernel_name, maxsplit=1)[0].strip()
