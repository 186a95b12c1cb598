"""The FlatBuffer tables of .pte and .ptd files, and the headers in front of them."""

import struct

from etscope.flatbuffer.layout import Bytes, TableLayout, Union, Vector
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

_PLACEMENT = TableLayout(arena="u32", offset_low="u32", offset_high="u32")
_TENSOR = TableLayout(
    dtype="i8",
    storage_offset="i32",
    shape=Vector("i32"),
    dim_order=Vector("u8"),
    requires_grad="bool",
    data_index="u32",
    placement=_PLACEMENT,
    memory_layout="i8",
    dynamism="i8",
    extra=TableLayout(mutable_segment="u64", name="str", external="i8", device_type="i8", device_index="i8"),
)
_VALUE = TableLayout(
    value=Union(
        none=TableLayout(),
        int=TableLayout(value="i64"),
        bool=TableLayout(value="bool"),
        float=TableLayout(value="f64"),
        tensor=_TENSOR,
        str=TableLayout(value="str"),
        ints=TableLayout(items=Vector("i64")),
        floats=TableLayout(items=Vector("f64")),
        bools=TableLayout(items=Vector("bool")),
        tensors=TableLayout(items=Vector("i32")),
        optional_tensors=TableLayout(items=Vector("i32")),
    )
)
_INSTRUCTION = TableLayout(
    call=Union(
        kernel=TableLayout(index="i32", args=Vector("i32")),
        delegate=TableLayout(
            index="i32", args=Vector("i32"), scratch=Vector(TableLayout(placement=_PLACEMENT, size="u64"))
        ),
        move=TableLayout(source="i32", target="i32"),
        jump=TableLayout(condition="i32", destination="i32"),
        free=TableLayout(value="i32"),
    )
)
_DELEGATE = TableLayout(
    backend="str",
    payload=TableLayout(in_segment="i8", index="u32"),
    compile_specs=Vector(TableLayout(key="str", value=Bytes())),
)
_STACK_TRACE = TableLayout(frames=Vector(TableLayout(file="str", line="i32", function="str", code="str")))
_CHAIN = TableLayout(
    inputs=Vector("i32"), outputs=Vector("i32"), instructions=Vector(_INSTRUCTION), stack_traces=Vector(_STACK_TRACE)
)
_METHOD = TableLayout(
    name="str",
    structure=TableLayout(inputs="str", outputs="str"),
    values=Vector(_VALUE),
    inputs=Vector("i32"),
    outputs=Vector("i32"),
    chains=Vector(_CHAIN),
    operators=Vector(TableLayout(name="str", overload="str")),
    delegates=Vector(_DELEGATE),
    arena_sizes=Vector("i64"),
    arena_devices=Vector(TableLayout(arena="i32", device_type="i8", device_index="i8")),
)
_SEGMENT = TableLayout(offset="u64", size="u64")
_SUBDIVIDED_SEGMENT = TableLayout(segment="u32", offsets=Vector("u64"))
_INLINE = TableLayout(data=Bytes(16))

PROGRAM = TableLayout(
    version="u32",
    methods=Vector(_METHOD),
    inline_constants=Vector(_INLINE),
    inline_payloads=Vector(_INLINE),
    segments=Vector(_SEGMENT),
    constants=_SUBDIVIDED_SEGMENT,
    mutable_data=Vector(_SUBDIVIDED_SEGMENT),
    named_data=Vector(TableLayout(key="str", segment="u32")),
)
_DATA_ENTRY = TableLayout(
    key="str", segment="u32", tensor=TableLayout(dtype="i8", shape=Vector("i32"), dim_order=Vector("u8"))
)
DATA = TableLayout(version="u32", segments=Vector(_SEGMENT), named_data=Vector(_DATA_ENTRY))
