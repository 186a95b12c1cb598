"""The shape and the first element of each saved input, without unpacking the rest of `calls.npz`."""

from dataclasses import dataclass, field

import numpy as np

from etscope.capture.calls import NUMBERED, read_array_header
from etscope.files.archive import Archive, is_zip
from etscope.files.blob import Blob, BlobReader

_HEAD_BYTES = 1024  # numpy's header takes 128 for all but the longest shapes.


@dataclass(frozen=True, kw_only=True)
class InputHead:
    shape: tuple[int, ...]
    first: int | None  # None unless it holds integers.


@dataclass(frozen=True)
class CallHeads:
    method: str
    inputs: dict[int, InputHead] = field(default_factory=dict)  # By place among the method's inputs.


def read_input_heads(blob: Blob) -> dict[int, CallHeads]:
    """Read the heads by run, from the arrays that are named like `0/forward/in0`."""
    calls: dict[int, CallHeads] = {}
    if not is_zip(blob.data):
        return calls
    with blob.decoding("array file", "Save it again with numpy.savez."):
        archive = Archive(blob)
        for name in archive.members:
            match = NUMBERED.fullmatch(name.removesuffix(".npy"))
            if match is None or match[1] is None:
                continue
            run, method, side, place = match.groups()
            call = calls.setdefault(int(run), CallHeads(method))
            if side == "in":
                call.inputs[int(place)] = _head(archive.head(name, _HEAD_BYTES))
    return dict(sorted(calls.items()))


def _head(data: memoryview) -> InputHead:
    stream = BlobReader(data)
    shape, _, dtype = read_array_header(stream)
    element = data[stream.tell() :][: dtype.itemsize]
    has_an_integer = dtype.kind in "iu" and len(element) == dtype.itemsize
    return InputHead(shape=shape, first=int(np.frombuffer(element, dtype)[0]) if has_an_integer else None)
