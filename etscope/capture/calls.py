"""Saved inputs and outputs, in whatever form people have them.

etscope itself writes an .npz file with arrays named `RUN/METHOD/in0`, `RUN/METHOD/out0` and so on.
"""

import io
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from tokenize import TokenError
from typing import Any, Literal, NamedTuple

import numpy as np

from etscope.errors import Damage, FormatError
from etscope.etrecord.saved_tensors import load_saved
from etscope.files.archive import Archive, is_zip
from etscope.files.blob import Blob, BlobReader, open_blob
from etscope.files.kinds import is_lfs_pointer, recognise, wrong_kind
from etscope.tensors.data import TensorData, dense_strides
from etscope.tensors.dtypes import BY_NAME

Side = Literal["in", "out"]

NUMBERED = re.compile(r"(?:(\d{1,9})/(.*)/)?(in|out|arr_)(\d{1,9})", re.DOTALL)  # A method may have any name.
_OUTPUT_NAME = re.compile(r"(out|output|result|expected)s?_?\d*", re.IGNORECASE)
_INPUT_NAME = re.compile(r"(in|input)s?_?\d*", re.IGNORECASE)
_SELF_DESCRIBING = (".npy", ".npz", ".pt", ".pth")
_REMEDY = "Save it with numpy.savez, naming the arrays like 0/forward/in0 and 0/forward/out0."


@dataclass(frozen=True)
class NamedValues:
    """One side of a call, whose order only the method's signature can settle."""

    values: Mapping[str, Any]
    is_ordered: bool  # A dict's own order is the one that export gave it; an archive's means nothing.

    def __len__(self) -> int:
        return len(self.values)


@dataclass
class SavedCall:
    """`targets.arranging` fits each side to a method. A Blob among its values is a tensor's raw bytes."""

    method: str | None  # None if the file does not say.
    inputs: list[Any] | NamedValues = field(default_factory=list)
    outputs: list[Any] | NamedValues = field(default_factory=list)


class _CallSide(NamedTuple):
    run: int
    method: str | None
    side: str


def read_calls(source: Any, *, unnamed: Side = "in") -> dict[int, SavedCall]:
    """Read calls by run. Values that name no side count as inputs, or with `unnamed="out"` as outputs.

    `source` is a file (.npz, .npy, .pt or raw bytes), a list of files with one value each, or the values themselves:
    a tensor, a tuple or dict of them, a list of tuples for several runs, or a dict of tuples by method.
    """
    if _is_file(source):
        return _read_file(open_blob(source), unnamed)
    files = _files_in(source)
    if len(files) == 1:
        return read_calls(files[0], unnamed=unnamed)
    if files:
        return {0: _call(None, [_only_value(file, unnamed) for file in files], unnamed)}
    return _from_values(source, unnamed)


def name_of(source: Any) -> str:
    """What to call `read_calls`' source in a message."""
    files = [source] if _is_file(source) else _files_in(source)
    return ", ".join(map(_file_name, files)) or "the given tensors"


def encode_calls(calls: list[SavedCall]) -> Blob:
    """Write an .npz file, widening bfloat16 to float32. A value that no array can hold, such as None, is left out."""
    arrays: dict[str, Any] = {}
    for run, call in enumerate(calls):
        for side, values in (("in", call.inputs), ("out", call.outputs)):
            assert not isinstance(values, NamedValues)
            kept = [value for value in values if isinstance(value, TensorData | int | float)]
            for index, value in enumerate(kept):
                arrays[f"{run}/{call.method}/{side}{index}"] = value.numpy() if isinstance(value, TensorData) else value
    file = io.BytesIO()
    np.savez(file, **arrays)
    return Blob("the new inputs and outputs", file.getbuffer())


def _is_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | bytes | bytearray | memoryview | Blob)


def _files_in(source: Any) -> Sequence[Any]:
    return source if isinstance(source, list | tuple) and all(map(_is_file, source)) else ()


def _file_name(file: Any) -> str:
    return os.fspath(file) if isinstance(file, str | os.PathLike) else open_blob(file).name


def _call(method: str | None, values: list[Any] | NamedValues, side: Side) -> SavedCall:
    return SavedCall(method, inputs=values) if side == "in" else SavedCall(method, outputs=values)


def _from_values(values: Any, side: Side) -> dict[int, SavedCall]:
    if isinstance(values, Mapping) and _are_calls(list(values.values())):
        return {run: _call(str(method), list(call), side) for run, (method, call) in enumerate(values.items())}
    if isinstance(values, Mapping):
        return {
            0: _call(None, NamedValues({str(name): value for name, value in values.items()}, is_ordered=True), side)
        }
    if isinstance(values, list) and _are_calls(values):
        return {run: _call(None, list(call), side) for run, call in enumerate(values)}
    return {0: _call(None, list(values) if isinstance(values, list | tuple) else [values], side)}


def _are_calls(values: list[Any]) -> bool:
    return bool(values) and all(isinstance(value, tuple) for value in values)


def _only_value(source: Any, side: Side) -> Any:
    first, *others = read_calls(source, unnamed=side).values()
    values = first.inputs if side == "in" else first.outputs
    if others or len(values) != 1:
        raise FormatError(name_of(source), "it holds several values, and comes with other files", "Pass it alone.")
    return next(iter(values.values.values())) if isinstance(values, NamedValues) else values[0]


def _read_file(blob: Blob, unnamed: Side) -> dict[int, SavedCall]:
    with blob.decoding("array file", _REMEDY):
        if is_zip(blob.data):
            return _read_archive(blob, unnamed)
        if blob.data[: len(np.lib.format.MAGIC_PREFIX)] == np.lib.format.MAGIC_PREFIX:
            return {0: _call(None, [_array(blob.data)], unnamed)}
    kind = recognise(blob)
    if kind or not blob.data or is_lfs_pointer(blob) or blob.name.lower().endswith(_SELF_DESCRIBING):
        raise wrong_kind(blob, kind, "a file of tensors")
    return {0: _call(None, [blob], unnamed)}


def _read_archive(blob: Blob, unnamed: Side) -> dict[int, SavedCall]:
    archive = Archive(blob)
    if any(name.endswith("/data.pkl") for name in archive.members):
        saved = load_saved(blob)
        if saved is None:
            remedy = "Save a tensor, or a tuple or dict of them."
            raise FormatError(blob.name, "it holds an object, not tensors", remedy)
        return _from_values(saved, unnamed)
    if not archive.members or not all(name.endswith(".npy") for name in archive.members):
        raise FormatError(blob.name, "it is not an archive of arrays", _REMEDY)
    arrays = {name.removesuffix(".npy"): _array(archive.read(name)) for name in archive.members}
    if all(map(NUMBERED.fullmatch, arrays)):
        return _numbered_calls(arrays, unnamed, blob.name)
    if odd := [name for name in arrays if "/" in name and not NUMBERED.fullmatch(name)]:
        raise FormatError(blob.name, f"the array name {odd[0]} is not understood", _REMEDY)
    return {0: _named_call(arrays, unnamed)}


def _named_call(arrays: dict[str, TensorData], unnamed: Side) -> SavedCall:
    """A name such as `output` or `input_1` says which side its array is on."""
    if unnamed == "in":
        outputs = {name: array for name, array in arrays.items() if _OUTPUT_NAME.fullmatch(name)}
    else:
        outputs = {name: array for name, array in arrays.items() if not _INPUT_NAME.fullmatch(name)}
    inputs = {name: array for name, array in arrays.items() if name not in outputs}
    return SavedCall(None, NamedValues(inputs, is_ordered=False), NamedValues(outputs, is_ordered=False))


def _numbered_calls(arrays: dict[str, TensorData], unnamed: Side, subject: str) -> dict[int, SavedCall]:
    groups: dict[_CallSide, dict[int, TensorData]] = {}
    for match in filter(None, map(NUMBERED.fullmatch, arrays)):
        run, method, side, position = match.groups()
        group = _CallSide(int(run or 0), method, unnamed if side == "arr_" else side)
        groups.setdefault(group, {})[int(position)] = arrays[match[0]]
    calls: dict[int, SavedCall] = {}
    for group in sorted(groups, key=attrgetter("run")):
        positions = sorted(groups[group])
        first = min(positions[0], 1) if group.method is None else 0  # People also count from 1.
        if positions != list(range(first, first + len(positions))):
            raise FormatError(subject, f"run {group.run} has {group.side}puts {positions}, with gaps", _REMEDY)
        call = calls.setdefault(group.run, SavedCall(group.method))
        setattr(call, f"{group.side}puts", [groups[group][position] for position in positions])
    return calls


def read_array_header(stream: BlobReader) -> tuple[tuple[int, ...], bool, np.dtype]:
    """An .npy file's shape, whether it is in Fortran's order, and its dtype. Raises Damage."""
    npy = np.lib.format
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        return read_header(stream)
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError, LookupError) as error:
        raise Damage(f"it is not in numpy's format ({error})") from None


def _array(data: memoryview) -> TensorData:
    stream = BlobReader(data)
    shape, is_fortran, dtype = read_array_header(stream)
    if dtype.name not in BY_NAME or dtype.byteorder == ">":
        raise Damage(f"an array is of type {dtype}, and only little-endian numbers are read")
    order = range(len(shape))[::-1] if is_fortran else None
    return TensorData(BY_NAME[dtype.name], shape, dense_strides(shape, order), data[stream.tell() :])
