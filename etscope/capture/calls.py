"""Saved inputs and outputs: an .npz file whose arrays are named `RUN/METHOD/in0`, `RUN/METHOD/out0` and so on."""

import re
from dataclasses import dataclass, field
from tokenize import TokenError
from typing import Any

import numpy as np

from etscope.errors import Damage, FormatError
from etscope.files import atomic
from etscope.files.archive import Archive, is_zip
from etscope.files.blob import BlobReader, Source, open_blob
from etscope.tensors.data import TensorData, dense_strides
from etscope.tensors.dtypes import BY_NAME

FILE_NAME = "calls.npz"
_KEY = re.compile(r"(?:(\d{1,9})/(.+)/)?(in|out|arr_)(\d{1,9})\.npy")
_REMEDY = "Save it with numpy.savez, naming the arrays like 0/forward/in0 and 0/forward/out0."


@dataclass
class SavedCall:
    method: str | None  # None if the file does not say.
    inputs: list[Any] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)


def read_calls(source: Source, *, unnamed: str = "in") -> dict[int, SavedCall]:
    """By run. A lone .npy array, or arrays saved without names, are run 0's inputs or (`unnamed="out"`) outputs."""
    blob, found = open_blob(source), dict[tuple[int, str | None, str], dict[int, TensorData]]()
    with blob.decoding("array file", _REMEDY):
        if is_zip(blob.data):
            archive = Archive(blob)
            for name in archive.members:
                if not (match := _KEY.fullmatch(name)):
                    raise FormatError(
                        blob.name, f"the array name {name.removesuffix('.npy')} is not understood", _REMEDY
                    )
                key = int(match[1] or 0), match[2], unnamed if match[3] == "arr_" else match[3]
                found.setdefault(key, {})[int(match[4])] = _array(archive.read(name))
        else:
            found[0, None, unnamed] = {0: _array(blob.data)}
    calls: dict[int, SavedCall] = {}
    for (run, method, side), arrays in sorted(found.items(), key=lambda item: item[0][0]):
        if sorted(arrays) != list(range(len(arrays))):
            raise FormatError(blob.name, f"run {run} has {side}puts {sorted(arrays)}, with gaps", _REMEDY)
        setattr(calls.setdefault(run, SavedCall(method)), f"{side}puts", [arrays[index] for index in sorted(arrays)])
    if not calls:
        raise FormatError(blob.name, "it holds no arrays", _REMEDY)
    return calls


def write_calls(path: atomic.PathLike, calls: list[SavedCall]) -> None:
    """bfloat16 is widened to float32. A call with a value that no array can hold, such as None, is left out."""
    arrays: dict[str, Any] = {
        f"{run}/{call.method}/{side}{index}": value.numpy() if isinstance(value, TensorData) else value
        for run, call in enumerate(calls)
        for side, values in (("in", call.inputs), ("out", call.outputs))
        if all(isinstance(value, TensorData | int | float) for value in values)
        for index, value in enumerate(values)
    }
    with atomic.replacing(path) as file:
        np.savez(file, **arrays)


def _array(data: memoryview) -> TensorData:
    stream, header = BlobReader(data), np.lib.format
    try:
        read = header.read_array_header_1_0 if header.read_magic(stream) == (1, 0) else header.read_array_header_2_0
        shape, fortran, dtype = read(stream)
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError, LookupError) as error:
        raise Damage(f"it is not in numpy's format ({error})") from None
    if dtype.name not in BY_NAME or dtype.byteorder == ">":
        raise Damage(f"an array is of type {dtype}, and only little-endian numbers are read")
    order = range(len(shape))[::-1] if fortran else None
    return TensorData(BY_NAME[dtype.name], shape, dense_strides(shape, order), data[stream.tell() :])
