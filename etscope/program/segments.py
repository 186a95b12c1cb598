"""What .pte and .ptd files share: a FlatBuffer with a header inside it, and then segments of raw bytes."""

from etscope.errors import Damage
from etscope.flatbuffer.layout import Table
from etscope.flatbuffer.wire import REFERENCE_BYTES
from etscope.program import layout

_ALIGNMENT = 128  # As ExecuTorch's own exporter has it.

Chunks = list[bytes | memoryview]


def read(data: memoryview, start: int, root: Table) -> list[memoryview]:
    """Raises Damage."""
    tables = root["segments"]
    needed = max((start + table["offset"] + table["size"] for table in tables if table["size"]), default=0)
    if needed > len(data):
        raise Damage(f"it is cut short, with {len(data):,} of its {needed:,} bytes")
    return [data[start + table["offset"] :][: table["size"]] for table in tables]


def named_data(root: Table, segments: list[memoryview]) -> dict[str, memoryview]:
    """Raises Damage."""
    highest = max((entry["segment"] for entry in root["named_data"]), default=-1)
    if highest >= len(segments):
        raise Damage(f"it refers to segment {highest}, and has {len(segments)}")
    return {entry["key"]: segments[entry["segment"]] for entry in root["named_data"]}


def aligned(offset: int) -> int:
    """The first place from `offset` on where a segment may start."""
    return offset + -offset % _ALIGNMENT


def lay_out(segments: list[Chunks]) -> tuple[list[Table], Chunks]:
    """The table that places each segment, and all their bytes with the padding between them."""
    tables = []
    chunks: Chunks = []
    end = 0
    for segment in segments:
        start = aligned(end)
        size = sum(map(len, segment))
        tables.append({"offset": start, "size": size})
        chunks += [bytes(start - end), *segment]
        end = start + size
    return tables, chunks


def with_header(flatbuffer: bytearray, header: bytes) -> Chunks:
    """Return the file up to its segments. The header goes behind the identifier, which moves the root table."""
    size = len(flatbuffer) + len(header)
    root = int.from_bytes(flatbuffer[:REFERENCE_BYTES], "little") + len(header)
    identifier = bytes(flatbuffer[REFERENCE_BYTES : layout.HEADER_START])
    front = root.to_bytes(REFERENCE_BYTES, "little") + identifier + header
    return [front, bytes(flatbuffer[layout.HEADER_START :]), bytes(aligned(size) - size)]
