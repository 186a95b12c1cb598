"""Tensors and their containers from `torch.save` archives and plain pickles, without torch."""

from typing import Any

from etscope.errors import Damage
from etscope.etrecord.inert_pickle import Call, External, Mapping, Name, read_pickle
from etscope.files.archive import Archive, is_zip
from etscope.files.blob import Blob, BlobReader
from etscope.tensors.data import TensorData
from etscope.tensors.dtypes import BY_NAME, DType

MAX_DEPTH = 64
_STORAGES = {
    "Float": "float32", "Double": "float64", "Half": "float16", "BFloat16": "bfloat16", "Long": "int64",
    "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8", "Bool": "bool", "Untyped": "uint8",
    "ComplexFloat": "complex64", "ComplexDouble": "complex128",
}  # fmt: skip

_Storage = tuple[DType, memoryview]


def load_saved(data: memoryview, name: str) -> Any:
    """Lists, tuples, dicts, scalars and TensorData. An object of any other class reads as None."""
    archive = Archive(Blob(name, data)) if is_zip(data) else None
    folder = ""
    if archive:
        index = next((member for member in archive.members if member.endswith("/data.pkl")), None)
        if index is None:
            raise Damage("its saved tensors have no index")
        folder, data = index.removesuffix("data.pkl"), archive.read(index)
    try:
        return _Builder(archive, folder, budget=4 * len(data) + 1000).build(read_pickle(BlobReader(data)), 0)
    except Damage:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise Damage(f"a saved tensor is not valid ({type(error).__name__}: {error})") from None


class _Builder:
    def __init__(self, archive: Archive | None, folder: str, budget: int) -> None:
        self._archive, self._folder, self._budget = archive, folder, budget
        self._storages: dict[int, _Storage] = {}

    def build(self, value: Any, depth: int) -> Any:
        self._budget -= 1
        if depth > MAX_DEPTH or self._budget < 0:
            raise Damage("its saved tensors nest too deeply or repeat without end")
        if isinstance(value, list | tuple):
            return type(value)(self.build(item, depth + 1) for item in value)
        if isinstance(value, Call) and _function(value) != "collections.OrderedDict":
            return self._call(value, depth + 1)
        if isinstance(value, Mapping):
            return {key: self.build(item, depth + 1) for key, item in value.pairs if isinstance(key, str | int)}
        return value if isinstance(value, bool | int | float | str) else None

    def _call(self, call: Call, depth: int) -> Any:
        function, arguments = _function(call), call.arguments
        if function in ("torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state"):
            return self.build(arguments[0], depth)
        if function == "torch._tensor._rebuild_from_type_v2":
            return self.build(Call([], arguments[0], arguments[2]), depth)
        if function not in ("torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_tensor_v3"):
            return None
        storage, offset, shape, strides = arguments[:4]
        if id(storage) not in self._storages:
            self._storages[id(storage)] = self._storage(storage)
        dtype, data = self._storages[id(storage)]
        if function.endswith("v3"):
            dtype = BY_NAME[arguments[6].dotted.removeprefix("torch.")]
        if not all(isinstance(number, int) and number >= 0 for number in (offset, *shape, *strides)):
            raise Damage("a saved tensor's sizes are not whole numbers")
        return TensorData(dtype, tuple(shape), tuple(strides), data[offset * dtype.itemsize :])

    def _storage(self, storage: Any) -> _Storage:
        if isinstance(storage, External) and self._archive and isinstance(storage.key[2], str):
            return _storage_dtype(storage), self._archive.read(f"{self._folder}data/{storage.key[2]}")
        if _function(storage) != "torch.storage._load_from_bytes":
            raise Damage("a saved tensor has no storage")
        # torch's older format: three header pickles, the storage, its keys, an 8-byte count, then the data.
        data = memoryview(storage.arguments[0])
        stream = BlobReader(data)
        pickles = [read_pickle(stream) for _ in range(5)]
        return _storage_dtype(pickles[3]), data[stream.tell() + 8 :]


def _function(call: Any) -> str:
    return call.function.dotted if isinstance(call, Call) and isinstance(call.function, Name) else ""


def _storage_dtype(storage: External) -> DType:
    return BY_NAME[_STORAGES[storage.key[1].dotted.rpartition(".")[2].removesuffix("Storage")]]
