"""The messages between etscope and a process that runs a job. `devices/runner/frames.h` is the other end."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

from etscope.tensors.data import TensorData, dense_strides
from etscope.tensors.dtypes import from_code

VERSION = 1
GREETING = b"etscope runner, protocol "  # Then the version, and a line's end.
# These stand among a call's inputs in place of a tensor's number.
AS_EXPORTED, NEXT_TOKEN = -1, -2
LOST_TOUCH = 74  # A runner's exit status when etscope can no longer be heard or answered.

_HEADER = struct.Struct("<IIQ")  # The tag, how many 64-bit numbers follow, and how many bytes after those.


class Tag(IntEnum):
    """A comment gives the frame's numbers and then, after a semicolon, its bytes."""

    # To the process, which answers all but TENSOR and END with DONE.
    START = 1  # Threads, or 0.
    TENSOR = 2  # Dtype, sizes, dimension order; its data. Tensors are numbered as they come.
    OPEN = 3  # Instance, tracing, state sharing, debug buffer's size; the program's and weights' paths, between zeros.
    LOAD = 4  # Instance; method.
    CALL = 5  # Instance, whether to return the outputs, the inputs; method.
    CLOSE = 6  # Instance; a folder for the trace, if the process is to write it itself.
    END = 7
    # From it. An output that is a tensor comes as TENSOR.
    DONE = 8  # Nanoseconds, the most resident bytes so far or 0, threads or 0.
    SCALAR = 9  # An output, as JSON.
    TRACE = 10  # Instance; its trace.
    VALUES = 11  # Instance; the next part of its debug buffer.
    FAILED = 12  # What the runtime returned, in words.
    CRASHED = 13  # Signal, instruction or -1.
    ALIVE = 14  # From a runner, every second, so that silence means a lost connection.


class Sharing(IntEnum):
    """How an instance's methods hold their state."""

    NOTHING = 0  # There is none to keep apart.
    APART = 1
    SHARED = 2


class Stream(Protocol):
    def read(self, size: int, /) -> bytes:
        """Return `size` bytes, or fewer only at the stream's end."""


@dataclass(frozen=True)
class Frame:
    tag: Tag
    numbers: Sequence[int] = ()
    data: bytes | memoryview = b""

    @classmethod
    def of_tensor(cls, tensor: TensorData, dim_order: Sequence[int]) -> "Frame":
        """The runtime takes an input's bytes as they lie, so they go in its order."""
        laid_out = TensorData.from_numpy(tensor.bits().transpose(dim_order), tensor.dtype)
        return cls(Tag.TENSOR, [tensor.dtype.code, *tensor.shape, *dim_order], laid_out.data)

    def tensor(self) -> TensorData:
        """Raises Damage."""
        code, *rest = self.numbers
        shape, dim_order = tuple(rest[: len(rest) // 2]), rest[len(rest) // 2 :]
        return TensorData(from_code(code), shape, dense_strides(shape, dim_order), memoryview(self.data))

    def chunks(self) -> list[bytes | memoryview]:
        numbers = struct.pack(f"<{len(self.numbers)}q", *self.numbers)
        return [_HEADER.pack(self.tag, len(self.numbers), len(self.data)) + numbers, self.data]


def read_frames(stream: Stream) -> Iterator[Frame]:
    """Yield frames until the stream ends, breaks off, or holds something else."""
    tags = set(Tag)
    while len(header := stream.read(_HEADER.size)) == _HEADER.size:
        tag, count, size = _HEADER.unpack(header)
        if tag not in tags:
            return
        numbers, data = stream.read(8 * count), stream.read(size)
        if len(numbers) < 8 * count or len(data) < size:
            return
        yield Frame(Tag(tag), struct.unpack(f"<{count}q", numbers), data)
