"""Tensors and their containers from `torch.save` archives and plain pickles, without torch."""

from typing import Any, NamedTuple

from etscope.errors import Damage
from etscope.etrecord.inert_pickle import PersistentId, PickledCall, PickledDict, PickledGlobal, read_pickle
from etscope.files.archive import Archive, is_zip
from etscope.files.blob import Blob, BlobReader
from etscope.tensors.data import TensorData
from etscope.tensors.dtypes import BY_NAME, DType

MAX_DEPTH = 64  # Values are built by recursion, which must stay within Python's limit.
# A pickle can use one value many times over, so a small one can describe a vast tree.
_MAX_VALUES_PER_BYTE = 4
_ALWAYS_ALLOWED_VALUES = 1000

_INDEX = "data.pkl"
_STORAGE_DTYPES = {
    "FloatStorage": "float32",
    "DoubleStorage": "float64",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ShortStorage": "int16",
    "CharStorage": "int8",
    "ByteStorage": "uint8",
    "BoolStorage": "bool",
    "UntypedStorage": "uint8",
    "ComplexFloatStorage": "complex64",
    "ComplexDoubleStorage": "complex128",
}

# The functions that torch's pickles would call.
_REBUILD_PARAMETER = ("torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state")
_REBUILD_SUBCLASS = "torch._tensor._rebuild_from_type_v2"
_REBUILD_TENSOR = "torch._utils._rebuild_tensor_v2"
_REBUILD_TENSOR_WITH_DTYPE = "torch._utils._rebuild_tensor_v3"
_DTYPE_ARGUMENT = 6
_LOAD_INLINE_STORAGE = "torch.storage._load_from_bytes"

# An inline storage is in torch's older format: header pickles, the storage's, its keys', a count, then the data.
_INLINE_HEADER_PICKLES = 3
_INLINE_COUNT_BYTES = 8


class _Storage(NamedTuple):
    dtype: DType
    data: memoryview


def load_saved(blob: Blob) -> Any:
    """Lists, tuples, dicts, scalars and TensorData. An object of any other class reads as None. Raises Damage."""
    archive = _SavedArchive(blob) if is_zip(blob.data) else None
    pickled = archive.read(_INDEX) if archive else blob.data
    builder = _SavedValueBuilder(archive, max_values=_MAX_VALUES_PER_BYTE * len(pickled) + _ALWAYS_ALLOWED_VALUES)
    try:
        return builder.build(read_pickle(BlobReader(pickled)), depth=0)
    except Damage:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise Damage(f"a saved tensor is not valid ({type(error).__name__}: {error})") from None


class _SavedArchive:
    """The zip that `torch.save` writes: a pickle and each storage's bytes, in one folder of any name."""

    def __init__(self, blob: Blob) -> None:
        self._archive = Archive(blob)
        index = next((member for member in self._archive.members if member.endswith(f"/{_INDEX}")), None)
        if index is None:
            raise Damage("its saved tensors have no index")
        self._folder = index.removesuffix(_INDEX)

    def read(self, name: str) -> memoryview:
        return self._archive.read(self._folder + name)


class _SavedValueBuilder:
    def __init__(self, archive: _SavedArchive | None, max_values: int) -> None:
        self._archive = archive
        self._values_left = max_values
        self._storages: dict[int, _Storage] = {}  # By the id of what the pickle has for each.

    def build(self, value: Any, depth: int) -> Any:
        self._values_left -= 1
        if depth > MAX_DEPTH or self._values_left < 0:
            raise Damage("its saved tensors nest too deeply or repeat without end")
        if isinstance(value, list | tuple):
            return type(value)(self.build(item, depth + 1) for item in value)
        if isinstance(value, PickledCall) and _function_name(value) != "collections.OrderedDict":
            return self._result_of(value, depth + 1)
        if isinstance(value, PickledDict):
            return {key: self.build(item, depth + 1) for key, item in value.pairs if isinstance(key, str | int)}
        return value if isinstance(value, bool | int | float | str) else None

    def _result_of(self, call: PickledCall, depth: int) -> Any:
        function = _function_name(call)
        if function in _REBUILD_PARAMETER:
            return self.build(call.arguments[0], depth)
        if function == _REBUILD_SUBCLASS:
            rebuild, _subclass, arguments = call.arguments[:3]
            return self.build(PickledCall(function=rebuild, arguments=arguments), depth)
        if function in (_REBUILD_TENSOR, _REBUILD_TENSOR_WITH_DTYPE):
            return self._tensor(call)
        return None

    def _tensor(self, call: PickledCall) -> TensorData:
        storage, offset, shape, strides = call.arguments[:4]
        if id(storage) not in self._storages:
            self._storages[id(storage)] = self._storage(storage)
        dtype, data = self._storages[id(storage)]
        if _function_name(call) == _REBUILD_TENSOR_WITH_DTYPE:
            dtype = BY_NAME[call.arguments[_DTYPE_ARGUMENT].dotted.removeprefix("torch.")]
        if not all(isinstance(number, int) and number >= 0 for number in (offset, *shape, *strides)):
            raise Damage("a saved tensor's sizes are not whole numbers")
        return TensorData(dtype=dtype, shape=tuple(shape), strides=tuple(strides), data=data[offset * dtype.itemsize :])

    def _storage(self, storage: Any) -> _Storage:
        if isinstance(storage, PersistentId) and self._archive:
            _, _, member = storage.key[:3]
            if isinstance(member, str):
                return _Storage(_storage_dtype(storage), self._archive.read(f"data/{member}"))
        if _function_name(storage) != _LOAD_INLINE_STORAGE:
            raise Damage("a saved tensor has no storage")
        return _inline_storage(memoryview(storage.arguments[0]))


def _inline_storage(data: memoryview) -> _Storage:
    stream = BlobReader(data)
    for _ in range(_INLINE_HEADER_PICKLES):
        read_pickle(stream)
    storage = read_pickle(stream)
    read_pickle(stream)  # Its keys.
    return _Storage(_storage_dtype(storage), data[stream.tell() + _INLINE_COUNT_BYTES :])


def _function_name(call: Any) -> str:
    return call.function.dotted if isinstance(call, PickledCall) and isinstance(call.function, PickledGlobal) else ""


def _storage_dtype(storage: PersistentId) -> DType:
    _, storage_class = storage.key[:2]
    _, _, class_name = storage_class.dotted.rpartition(".")
    return BY_NAME[_STORAGE_DTYPES[class_name]]
