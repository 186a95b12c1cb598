"""The FlatBuffer tables of an XNNPACK payload. Fields named `in_*` and `out*` hold value ids."""

import struct

from etscope.flatbuffer.layout import Bytes, TableLayout, Union, Vector

# Magic, header length, start and size of the FlatBuffer, start and size of the constants.
HEADER = struct.Struct("<4x4sHIIIQ")

_DTYPE_NAMES = "fp32 fp16 qint8 quint8 qint32 qcint8 qcint32 qcint4 qdint8 qbint4 qpint8 int32 pfp32 bf16"
DTYPES = dict(enumerate(_DTYPE_NAMES.split(), start=1))


def _words(names: str) -> dict[str, str]:
    """Fields of 32 unsigned bits, in this order."""
    return dict.fromkeys(names.split(), "u32")


_PADDING = "pad_top pad_right pad_bottom pad_left"
_WINDOW = f"{_PADDING} kernel_h kernel_w stride_h stride_w dilation_h dilation_w"
_ONE_IN_ONE_OUT = _words("in_x out flags")
_UNARY = TableLayout(**_ONE_IN_ONE_OUT)
_BINARY = TableLayout(**_words("in_a in_b out flags"))
_POOL = TableLayout(**_words(_WINDOW), **_ONE_IN_ONE_OUT)
_CONV = TableLayout(**_words(f"{_WINDOW} group_in group_out groups adjust_h adjust_w in_x in_weight in_bias out flags"))
_CAT = TableLayout(**_words("axis in_1 in_2 in_3 in_4 out flags in_5"))

# A member's position is its number in the format.
_NODE = Union(
    Add=_BINARY,
    FullyConnected=TableLayout(**_words("in_x in_weight in_bias out flags")),
    Softmax=_UNARY,
    Sigmoid=_UNARY,
    StaticTranspose=TableLayout(rank="u32", order=Vector("u32"), **_ONE_IN_ONE_OUT),
    Clamp=_UNARY,
    Conv2d=_CONV,
    Div=_BINARY,
    StaticResizeBilinear2D=TableLayout(**_words("height width"), **_ONE_IN_ONE_OUT),
    StaticConstantPad=TableLayout(before=Vector("u32"), after=Vector("u32"), fill="f32", **_ONE_IN_ONE_OUT),
    AvgPooling2d=_POOL,
    Minimum=_BINARY,
    DepthwiseConv2d=_CONV,
    MaxPooling2d=_POOL,
    Multiply=_BINARY,
    Subtract=_BINARY,
    Floor=_UNARY,
    Convert=_UNARY,
    GlobalAvgPooling2d=_UNARY,
    StaticReshape=TableLayout(rank="u32", shape=Vector("u32"), **_ONE_IN_ONE_OUT),
    ArgMaxPooling2d=TableLayout(**_words(f"{_PADDING} kernel_h kernel_w in_x out out_index flags")),
    SquareRoot=_UNARY,
    Ceiling=_UNARY,
    Hardswish=_UNARY,
    LeakyReLU=TableLayout(slope="f32", **_ONE_IN_ONE_OUT),
    Maximum=_BINARY,
    Negate=_UNARY,
    Square=_UNARY,
    ELU=TableLayout(alpha="f32", **_ONE_IN_ONE_OUT),
    Abs=_UNARY,
    PReLU=_BINARY,
    Concatenate2=_CAT,
    Concatenate3=_CAT,
    Concatenate4=_CAT,
    StaticSlice=TableLayout(rank="u32", offsets=Vector("u32"), sizes=Vector("u32"), **_ONE_IN_ONE_OUT),
    ScaledDotProductAttention=TableLayout(**_words("in_query in_key in_value in_scale in_mask out flags")),
    BatchMatrixMultiply=_BINARY,
    Concatenate5=_CAT,
    ConvTranspose2d=_CONV,
    ReciprocalSquareRoot=_UNARY,
    Log=_UNARY,
    Gelu=_UNARY,
    Tanh=_UNARY,
    Exp=_UNARY,
    Sin=_UNARY,
    Copy=_UNARY,
    Cos=_UNARY,
    ApproxGelu=_UNARY,
)
_TENSOR = TableLayout(dtype="i16", rank="u32", shape=Vector("u32"), **_words("constant external flags id"))
_QUANTIZATION = Union(
    channel=TableLayout(scales=Vector("f32"), axis="i32", **_words("scale_constant scale_count")),
    tensor=TableLayout(scale="f32", zero_point="i32"),
    dynamic=TableLayout(row_dimensions="i32"),
    group=TableLayout(
        scales=Vector("f32"), axis="i32", group_size="i32", unused=None, **_words("scale_constant scale_count")
    ),
)

_CONSTANTS = Vector(TableLayout(offset="u64", size="u64", key="str"))

GRAPH = TableLayout(
    version="str",
    nodes=Vector(TableLayout(node=_NODE, handle="u32", clamp=TableLayout(low="f32", high="f32"))),
    values=Vector(
        TableLayout(value=Union(plain=_TENSOR, quantized=TableLayout(tensor=_TENSOR, quantization=_QUANTIZATION)))
    ),
    external_count="u32",
    input_ids=Vector("u32"),
    output_ids=Vector("u32"),
    inline_constants=Vector(TableLayout(data=Bytes(16))),  # Before the header existed.
    buffer_sizes=None,
    constants=_CONSTANTS,
)
# The same table, for when the nodes and values are not worth decoding.
GRAPH_CONSTANTS = TableLayout(
    **dict.fromkeys("version nodes values external_count input_ids output_ids inline_constants buffer_sizes".split()),
    constants=_CONSTANTS,
)
