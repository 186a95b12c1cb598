"""The weights that an XNNPACK delegate holds, each with the node that uses it."""

from collections.abc import Mapping

from etscope.backends.events import DelegateSite, StoredWeight
from etscope.backends.xnnpack.payload import PayloadValue, read_named_sizes, read_payload
from etscope.tensors.data import TensorData, dense_strides
from etscope.tensors.dtypes import BY_NAME
from etscope.tensors.matrix import StoredMatrix

_LOW_HALF_FIRST = (0, 4)


def stored_weights(site: DelegateSite, named_data: Mapping[str, memoryview]) -> list[StoredWeight]:
    """Scales count as weights of their own."""
    payload = site.payload
    assert payload is not None
    graph = site.decoded(read_payload)
    is_at_hand = all(stored in named_data for stored in graph.constants if isinstance(stored, str))
    stated_sizes = {} if is_at_hand else read_named_sizes(payload)
    weights = []
    for node in graph.nodes:
        for value in (graph.values[value_id] for value_id in node.inputs):
            for index in value.constants:
                data = graph.constant(index, named_data)
                stored = graph.constants[index]
                key = stored if isinstance(stored, str) else f"{id(payload)}/{index}"
                if data is None:
                    weights.append(StoredWeight(handle=node.handle, key=key, nbytes=stated_sizes[key]))
                    continue
                matrix = _matrix(value, data) if index == value.constant else None
                weights.append(StoredWeight(handle=node.handle, key=key, nbytes=len(data), matrix=matrix))
    return weights


def _matrix(value: PayloadValue, data: memoryview) -> StoredMatrix | None:
    if not value.is_known or len(value.shape) != 2 or len(data) != value.type.nbytes:
        return None
    rows, columns = value.shape
    if value.type.dtype != "int4":
        stored = TensorData(BY_NAME[value.type.dtype], value.shape, dense_strides(value.shape), data)
        return StoredMatrix(stored)
    in_bytes = (rows, columns // len(_LOW_HALF_FIRST))
    return StoredMatrix(TensorData(BY_NAME["uint8"], in_bytes, dense_strides(in_bytes), data), _LOW_HALF_FIRST)
