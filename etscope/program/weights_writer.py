"""Write a .ptd file."""

from collections.abc import Mapping

from etscope.flatbuffer.encode import encode
from etscope.flatbuffer.layout import Table
from etscope.program import layout, segments
from etscope.program.model import Tensor
from etscope.program.segments import Chunks
from etscope.program.weights_file import WeightsEntry

_PADDED_HEADER_BYTES = 48  # A multiple of 16, which keeps the alignment of the FlatBuffer that it is put into.


def encode_weights_file(entries: Mapping[str, WeightsEntry]) -> Chunks:
    """Return the file as pieces to write in order."""
    segment_tables, segment_chunks = segments.lay_out([[entry.data] for entry in entries.values()])
    named_data = [
        {"key": key, "segment": number, "tensor": _tensor_table(entry.tensor)}
        for number, (key, entry) in enumerate(entries.items())
    ]
    root = {"version": 0, "segments": segment_tables, "named_data": named_data}
    flatbuffer = encode(layout.DATA, root, layout.DATA_IDENTIFIER)
    header = layout.DATA_HEADER.pack(
        layout.DATA_MAGIC,
        layout.DATA_HEADER.size,
        _PADDED_HEADER_BYTES,
        len(flatbuffer),
        segments.aligned(_PADDED_HEADER_BYTES + len(flatbuffer)),
        sum(map(len, segment_chunks)),
    )
    return segments.with_header(flatbuffer, header.ljust(_PADDED_HEADER_BYTES, b"\0")) + segment_chunks


def _tensor_table(tensor: Tensor | None) -> Table | None:
    if tensor is None:
        return None
    return {"dtype": tensor.dtype.code, "shape": tensor.shape, "dim_order": tensor.dim_order}
