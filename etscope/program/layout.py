"""The FlatBuffer tables of .pte and .ptd files, and the headers in front of them."""

import struct

from etscope.flatbuffer.layout import Bytes, Layout, Union, Vector
from etscope.flatbuffer.wire import IDENTIFIER_END

PROGRAM_IDENTIFIER = b"ET12"
DATA_IDENTIFIER = b"FT01"

HEADER_START = IDENTIFIER_END
PROGRAM_MAGIC = b"eh00"
DATA_MAGIC = b"FH01"
# Magic, header length, FlatBuffer size, start of the segments.
PROGRAM_HEADER = struct.Struct("<4sIQQ")
# Magic, header length, FlatBuffer start and size, start and size of the segments.
DATA_HEADER = struct.Struct("<4sIQQQQ")

OFFSET_HIGH_UNIT = 1 << 32  # A tensor's offset in its arena is stored as two 32-bit halves.

_PLACEMENT = Layout(arena="u32", offset_low="u32", offset_high="u32")
_TENSOR = Layout(
    dtype="i8",
    storage_offset="i32",
    shape=Vector("i32"),
    dim_order=Vector("u8"),
    requires_grad="bool",
    data_index="u32",
    placement=_PLACEMENT,
    memory_layout="i8",
    dynamism="i8",
    extra=Layout(mutable_segment="u64", name="str", external="i8", device_type="i8", device_index="i8"),
)
_VALUE = Layout(
    value=Union(
        none=Layout(),
        int=Layout(value="i64"),
        bool=Layout(value="bool"),
        float=Layout(value="f64"),
        tensor=_TENSOR,
        str=Layout(value="str"),
        ints=Layout(items=Vector("i64")),
        floats=Layout(items=Vector("f64")),
        bools=Layout(items=Vector("bool")),
        tensors=Layout(items=Vector("i32")),
        optional_tensors=Layout(items=Vector("i32")),
    )
)
_INSTRUCTION = Layout(
    call=Union(
        kernel=Layout(index="i32", args=Vector("i32")),
        delegate=Layout(index="i32", args=Vector("i32"), scratch=Vector(Layout(placement=_PLACEMENT, size="u64"))),
        move=Layout(source="i32", target="i32"),
        jump=Layout(condition="i32", destination="i32"),
        free=Layout(value="i32"),
    )
)
_DELEGATE = Layout(
    backend="str",
    payload=Layout(in_segment="i8", index="u32"),
    compile_specs=Vector(Layout(key="str", value=Bytes())),
)
_STACK_TRACE = Layout(frames=Vector(Layout(file="str", line="i32", function="str", code="str")))
_CHAIN = Layout(
    inputs=Vector("i32"), outputs=Vector("i32"), instructions=Vector(_INSTRUCTION), stack_traces=Vector(_STACK_TRACE)
)
_METHOD = Layout(
    name="str",
    structure=Layout(inputs="str", outputs="str"),
    values=Vector(_VALUE),
    inputs=Vector("i32"),
    outputs=Vector("i32"),
    chains=Vector(_CHAIN),
    operators=Vector(Layout(name="str", overload="str")),
    delegates=Vector(_DELEGATE),
    arena_sizes=Vector("i64"),
    arena_devices=Vector(Layout(arena="i32", device_type="i8", device_index="i8")),
)
_SEGMENT = Layout(offset="u64", size="u64")
_SUBDIVIDED_SEGMENT = Layout(segment="u32", offsets=Vector("u64"))
_INLINE = Layout(data=Bytes(16))

PROGRAM = Layout(
    version="u32",
    methods=Vector(_METHOD),
    inline_constants=Vector(_INLINE),
    inline_payloads=Vector(_INLINE),
    segments=Vector(_SEGMENT),
    constants=_SUBDIVIDED_SEGMENT,
    mutable_data=Vector(_SUBDIVIDED_SEGMENT),
    named_data=Vector(Layout(key="str", segment="u32")),
)
_DATA_ENTRY = Layout(key="str", segment="u32", tensor=Layout(dtype="i8", shape=Vector("i32"), dim_order=Vector("u8")))
DATA = Layout(version="u32", segments=Vector(_SEGMENT), named_data=Vector(_DATA_ENTRY))
