"""Read a .ptd file: tensors and delegates' blobs, each under a key."""

from dataclasses import dataclass

from etscope.errors import Damage
from etscope.files.blob import Source, open_blob
from etscope.files.kinds import FileKind, require
from etscope.flatbuffer.decode import decode
from etscope.flatbuffer.layout import Table
from etscope.flatbuffer.wire import require_identifier
from etscope.program import layout, segments
from etscope.program.model import Tensor
from etscope.tensors import dtypes


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightsEntry:
    file: str
    data: memoryview
    tensor: Tensor | None  # Its dtype, shape and dimension order. A delegate's blob has none.


def read_weights_file(source: Source) -> dict[str, WeightsEntry]:
    blob = open_blob(source)
    with blob.decoding("weights file", "Copy or export it again."):
        require(blob, FileKind.DATA)
        require_identifier(blob.data, layout.DATA_IDENTIFIER)
        header = blob.data[layout.HEADER_START :]
        if len(header) < layout.DATA_HEADER.size or header[: len(layout.DATA_MAGIC)] != layout.DATA_MAGIC:
            raise Damage("its header is missing")
        _, _, flatbuffer_start, flatbuffer_size, segments_start, _ = layout.DATA_HEADER.unpack_from(header)
        root = decode(blob.data[: flatbuffer_start + flatbuffer_size], layout.DATA)
        data = segments.named_data(root, segments.read(blob.data, segments_start, root))
        return {
            table["key"]: WeightsEntry(file=blob.name, data=data[table["key"]], tensor=_tensor(table["tensor"]))
            for table in root["named_data"]
        }


def _tensor(table: Table | None) -> Tensor | None:
    if table is None:
        return None
    dim_order = table["dim_order"] or tuple(range(len(table["shape"])))
    return Tensor(dtype=dtypes.from_code_or_unknown(table["dtype"]), shape=table["shape"], dim_order=dim_order)
