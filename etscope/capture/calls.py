"""Saved inputs and outputs: an .npz file whose arrays are named `RUN/METHOD/in0`, `RUN/METHOD/out0` and so on."""

import io
import re
from dataclasses import dataclass, field
from tokenize import TokenError
from typing import Any, Literal, NamedTuple

import numpy as np

from etscope.errors import Damage, FormatError
from etscope.files.archive import Archive, is_zip
from etscope.files.blob import Blob, BlobReader, Source, open_blob
from etscope.tensors.data import TensorData, dense_strides
from etscope.tensors.dtypes import BY_NAME

Side = Literal["in", "out"]

_KEY = re.compile(r"(?:(\d{1,9})/(.+)/)?(in|out|arr_)(\d{1,9})\.npy")
_REMEDY = "Save it with numpy.savez, naming the arrays like 0/forward/in0 and 0/forward/out0."


@dataclass
class SavedCall:
    method: str | None  # None if the file does not say.
    inputs: list[Any] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)


class _Group(NamedTuple):
    run: int
    method: str | None
    side: str


def read_calls(source: Source, *, unnamed: Side = "in") -> dict[int, SavedCall]:
    """By run. A lone .npy array, or arrays saved without names, are run 0's inputs or (`unnamed="out"`) outputs."""
    blob = open_blob(source)
    with blob.decoding("array file", _REMEDY):
        groups = _read_groups(blob, unnamed)
    calls: dict[int, SavedCall] = {}
    for group in sorted(groups, key=lambda each: each.run):
        positions = sorted(groups[group])
        if positions != list(range(len(positions))):
            raise FormatError(blob.name, f"run {group.run} has {group.side}puts {positions}, with gaps", _REMEDY)
        call = calls.setdefault(group.run, SavedCall(group.method))
        values = call.inputs if group.side == "in" else call.outputs
        values[:] = [groups[group][position] for position in positions]
    if not calls:
        raise FormatError(blob.name, "it holds no arrays", _REMEDY)
    return calls


def encode_calls(calls: list[SavedCall]) -> Blob:
    """bfloat16 is widened to float32. A call with a value that no array can hold, such as None, is left out."""
    arrays: dict[str, Any] = {
        f"{run}/{call.method}/{side}{index}": value.numpy() if isinstance(value, TensorData) else value
        for run, call in enumerate(calls)
        for side, values in (("in", call.inputs), ("out", call.outputs))
        if all(isinstance(value, TensorData | int | float) for value in values)
        for index, value in enumerate(values)
    }
    file = io.BytesIO()
    np.savez(file, **arrays)
    return Blob("the new inputs and outputs", file.getbuffer())


def _read_groups(blob: Blob, unnamed: Side) -> dict[_Group, dict[int, TensorData]]:
    if not is_zip(blob.data):
        return {_Group(0, None, unnamed): {0: _array(blob.data)}}
    archive = Archive(blob)
    groups: dict[_Group, dict[int, TensorData]] = {}
    for name in archive.members:
        match = _KEY.fullmatch(name)
        if not match:
            raise FormatError(blob.name, f"the array name {name.removesuffix('.npy')} is not understood", _REMEDY)
        run, method, side, position = match.groups()
        group = _Group(int(run or 0), method, unnamed if side == "arr_" else side)
        groups.setdefault(group, {})[int(position)] = _array(archive.read(name))
    return groups


def _array(data: memoryview) -> TensorData:
    stream = BlobReader(data)
    npy = np.lib.format
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(stream)
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError, LookupError) as error:
        raise Damage(f"it is not in numpy's format ({error})") from None
    if dtype.name not in BY_NAME or dtype.byteorder == ">":
        raise Damage(f"an array is of type {dtype}, and only little-endian numbers are read")
    order = range(len(shape))[::-1] if is_fortran else None
    return TensorData(BY_NAME[dtype.name], shape, dense_strides(shape, order), data[stream.tell() :])
