import math

import flatbuffers
import pytest
from flatbuffers.number_types import Float32Flags, Uint8Flags

from etscope.flatbuffer.decode import decode
from etscope.flatbuffer.encode import encode, encode_chunks
from etscope.flatbuffer.layout import Bytes, TableLayout, Union
from etscope.flatbuffer.wire import vtable_bytes

VALUE = Union(text=TableLayout(value="str"), real=TableLayout(value="f32"))
DOCUMENT = TableLayout(value=VALUE, payload=Bytes(alignment=64))
TAG_SLOT, MEMBER_SLOT, PAYLOAD_SLOT = range(3)


def googles_reader(data):
    return flatbuffers.Table(data, int.from_bytes(data[:4], "little"))


def test_googles_reader_finds_a_unions_member():
    data = encode(DOCUMENT, {"value": ("real", {"value": -0.0})}, b"TE00")
    assert flatbuffers.util.BufferHasIdentifier(data, 0, b"TE00")
    root = googles_reader(data)
    assert root.GetSlot(vtable_bytes(TAG_SLOT), 0, Uint8Flags) == 2
    member = flatbuffers.Table(data, root.Indirect(root.Pos + root.Offset(vtable_bytes(MEMBER_SLOT))))
    assert math.copysign(1, member.GetSlot(vtable_bytes(0), 1.0, Float32Flags)) == -1


@pytest.mark.parametrize("size", [3, 100_001])
def test_bytes_are_aligned_whether_or_not_they_follow_the_tables(size):
    payload = b"x" * size
    data = b"".join(encode_chunks(DOCUMENT, {"payload": payload}, b"TE00"))
    root = googles_reader(data)
    field = root.Offset(vtable_bytes(PAYLOAD_SLOT))
    assert root.Vector(field) % 64 == 0
    assert root.GetVectorAsNumpy(Uint8Flags, field).tobytes() == payload
    assert decode(memoryview(data), DOCUMENT)["payload"] == payload


def test_large_bytes_are_not_copied():
    payload = bytes(100_000)
    assert encode_chunks(DOCUMENT, {"payload": payload}, b"TE00")[-1] is payload
