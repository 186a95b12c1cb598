"""A named run of bytes, memory-mapped where it comes from a file."""

import gzip
import io
import os
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import IO, Any

from etscope.errors import Damage, FormatError
from etscope.files import c_array, mapping
from etscope.files.mapping import FileStamp

# Real traces shrink about 10 times and graphs about 40. Zero-filled buffers shrink 1,000 times, hence the floor.
MAX_EXPANSION = 200
ALWAYS_ALLOWED_BYTES = 256 << 20
_CHUNK_BYTES = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b\x08"  # With the only method, deflate. The flags come next.
_SMALLEST_GZIP = 18  # A header and a trailer.
_RESERVED_GZIP_FLAGS = 0xE0


class Allowance:
    """How much may be unpacked from one file, with all the archives that are nested in it."""

    def __init__(self, name: str, packed_bytes: int) -> None:
        self._name = name
        self._limit = max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * packed_bytes)
        self._sizes: dict[tuple[str, ...], int] = {}
        self._total = 0

    def spend(self, stream: tuple[str, ...], size: int) -> None:
        """`stream` has unpacked to `size` bytes so far. One that is unpacked again counts once."""
        more = max(size - self._sizes.get(stream, 0), 0)
        self.require_within(self._total + more)
        self._total += more
        self._sizes[stream] = self._sizes.get(stream, 0) + more

    def require_within(self, size: int) -> None:
        if size > self._limit:
            cause = f"it unpacks to over {self._limit:,} bytes, more than {MAX_EXPANSION} times its size"
            raise FormatError(self._name, cause, "If you trust it, unpack it yourself and pass the result.")


@dataclass(frozen=True, eq=False)
class Blob:
    name: str
    data: memoryview
    stamp: FileStamp | None = None  # The file that holds it by itself, packed or not.
    unpacked_from: Allowance | None = None  # The outermost archive's allowance.

    def allowance(self) -> Allowance:
        return self.unpacked_from or Allowance(self.name, len(self.data))

    def require_unchanged(self) -> None:
        mapping.require_unchanged(self.data)

    def path(self) -> str | None:
        """Return the path of a file that holds exactly these bytes, if one still does."""
        return self.stamp.path if self.stamp and self.stamp.is_regular_file_of(len(self.data)) else None

    def release_pages(self) -> None:
        mapping.release_pages(self.data)

    @contextmanager
    def decoding(self, kind: str, remedy: str) -> Iterator[None]:
        """Report damage found inside the block as an error about this file."""
        self.require_unchanged()
        try:
            yield
        except Damage as damage:
            raise FormatError(self.name, f"this {kind} is damaged: {damage}", remedy) from None


Source = str | os.PathLike[str] | bytes | bytearray | memoryview | Blob
Sources = Source | Sequence[Source]


def open_blob(source: Source) -> Blob:
    """Open a source as `open_file` does, and decode a program that is written as a C array."""
    return source if isinstance(source, Blob) else from_c_array(open_file(source))


def open_file(source: Source) -> Blob:
    """Map a file (`-` is standard input) or wrap bytes. Gzip is unpacked."""
    if isinstance(source, Blob):
        return source
    if isinstance(source, bytes | bytearray | memoryview):
        blob = Blob("<bytes>", memoryview(source).cast("B"))
    elif os.fspath(source) == "-":
        blob = Blob("standard input", _spool(sys.stdin.buffer))
    else:
        blob = _open_path(os.fspath(source))
    return gunzip(blob)


def open_blobs(sources: Sources | None) -> list[Blob]:
    """Open one source, several or none."""
    if sources is None:
        return []
    if isinstance(sources, str | os.PathLike | bytes | bytearray | memoryview | Blob):
        return [open_blob(sources)]
    return [open_blob(source) for source in sources]


def same_bytes(a: memoryview, b: memoryview) -> bool:
    """Compare copies of a piece at a time, since memoryviews themselves are compared a byte at a time."""
    pieces = (slice(start, start + _CHUNK_BYTES) for start in range(0, len(a), _CHUNK_BYTES))
    return len(a) == len(b) and all(bytes(a[piece]) == bytes(b[piece]) for piece in pieces)


def from_c_array(blob: Blob) -> Blob:
    if not c_array.identifier_in(blob.data):
        return blob
    with blob.decoding("C array", "Generate it again, or pass the file that it was made from."):
        return replace(blob, data=c_array.decode(blob.data))


def gunzip(blob: Blob) -> Blob:
    if not _is_gzip(blob.data):
        return blob
    allowance = blob.allowance()
    try:
        with gzip.GzipFile(fileobj=BlobReader(blob.data)) as stream:
            return replace(blob, data=unpack(stream, (blob.name,), allowance), unpacked_from=allowance)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FormatError(blob.name, f"this gzip file is damaged ({error})", "Compress or copy it again.") from None


def _is_gzip(data: memoryview) -> bool:
    if len(data) < _SMALLEST_GZIP or data[: len(_GZIP_MAGIC)] != _GZIP_MAGIC:
        return False
    # A raw debug buffer can begin with any three bytes, so the flags must be sound too.
    flags = data[len(_GZIP_MAGIC)]
    return not flags & _RESERVED_GZIP_FLAGS


def unpack(stream: io.BufferedIOBase | IO[bytes], names: tuple[str, ...], allowance: Allowance) -> memoryview:
    """Drain a decompressing stream. Anything large goes to disk, so memory does not grow with the file.

    `names` are the packed file's, and for a zip the member's.
    """
    first = stream.read(_CHUNK_BYTES)
    if len(first) < _CHUNK_BYTES:
        allowance.spend(names, len(first))
        return memoryview(first)
    with _scratch_file(names[0]) as file:
        chunk = first
        while chunk:
            allowance.spend(names, file.tell() + len(chunk))
            file.write(chunk)
            chunk = stream.read(_CHUNK_BYTES)
        return mapping.map_file(file)


@contextmanager
def _scratch_file(name: str) -> Iterator[IO[bytes]]:
    try:
        with tempfile.TemporaryFile() as file:
            yield file
    except OSError as error:
        if error.errno is None:  # Not the disk's: gzip reports a damaged file as an OSError.
            raise
        remedy = "Free some space, or point TMPDIR at another disk."
        raise FormatError(name, f"cannot make a temporary copy ({error.strerror})", remedy) from None


def _spool(stream: IO[bytes]) -> memoryview:
    with _scratch_file("standard input") as file:
        shutil.copyfileobj(stream, file)
        return mapping.map_file(file)


def _open_path(path: str) -> Blob:
    try:
        with open(path, "rb") as file:
            stamp = FileStamp.of(path, file)
            if stat.S_ISFIFO(stamp.status.st_mode):
                return Blob(path, _spool(file))
            return Blob(path, mapping.map_file(file, stamp), stamp)
    except FileNotFoundError:
        raise FormatError(path, "no such file", "Check the path.") from None
    except OSError as error:
        if os.path.isdir(path):  # Windows gives no error of its own for this.
            raise FormatError(path, "this is a folder, and a file is needed here", "Name a file inside it.") from None
        raise FormatError(path, f"cannot be read ({error.strerror})", "Check the path and its permissions.") from None


class BlobReader(io.RawIOBase):
    """A seekable file over bytes that, unlike BytesIO, does not copy them."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: len(self._data)}
        position = origins[whence] + offset
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        end = len(self._data) if size < 0 else self._position + size
        chunk = self._data[self._position : end]
        self._position += len(chunk)
        return bytes(chunk)

    def readinto(self, target: Any) -> int:
        chunk = self.read(len(target))
        target[: len(chunk)] = chunk
        return len(chunk)
