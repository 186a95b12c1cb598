"""Map a file into memory without keeping it open, and notice when it is rewritten underneath."""

import ctypes
import mmap
import os
import sys
from dataclasses import dataclass
from typing import IO

from etscope.errors import FormatError

_MAP_FIXED = 0x10  # On Linux, macOS and the BSDs.
_LARGEST_COPY = 1 << 30


@dataclass(frozen=True)
class FileStamp:
    """A file as it was when it was opened."""

    name: str
    path: str  # Absolute, since the working folder may change.
    status: os.stat_result

    @classmethod
    def of(cls, name: str, file: IO[bytes]) -> "FileStamp":
        return cls(name, os.path.abspath(name), os.fstat(file.fileno()))

    def is_regular_file_of(self, size: int) -> bool:
        """Whether the file still lies at its path and has this size, which a packed file does not."""
        return (
            self.status.st_size == size
            and os.path.isfile(self.path)
            and os.path.samestat(os.stat(self.path), self.status)
        )

    def require_unchanged(self) -> None:
        """A file that was deleted, or replaced by another, stays as it was for whoever has it mapped."""
        try:
            now = os.stat(self.path)
        except OSError:
            return
        then = self.status
        if os.path.samestat(now, then) and (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
            raise FormatError(self.name, "this file was rewritten after it was opened", "Open it again.")


class _Mapping(mmap.mmap):
    """A mapping made here, whose pages the system can read again."""

    stamp: FileStamp | None = None


def map_file(file: IO[bytes], stamp: FileStamp | None = None) -> memoryview:
    """The file's bytes, which stay readable after it is closed."""
    file.flush()
    size = os.fstat(file.fileno()).st_size
    if size == 0:
        return memoryview(b"")
    # Windows cannot rename or delete a mapped file, so no capture could be moved into place, or replaced.
    is_copied = sys.platform == "win32" and stamp is not None and size <= _LARGEST_COPY
    try:  # Copy-on-write, so that a kernel that updates a weight in place neither crashes nor alters the file.
        mapping = _copy(file, size) if is_copied else _map(file.fileno(), size, mmap.ACCESS_COPY)
    except OSError:  # Larger than the memory that the system would have to promise.
        mapping = _Mapping(file.fileno(), size, access=mmap.ACCESS_READ)
    mapping.stamp = stamp
    return memoryview(mapping)


def require_unchanged(data: memoryview) -> None:
    """Reading a mapped file that has been rewritten gives other bytes, or kills the process if it is now shorter."""
    if isinstance(data.obj, _Mapping) and data.obj.stamp:
        data.obj.stamp.require_unchanged()


def release_pages(data: memoryview) -> None:
    """Stop holding a whole mapped file in memory. It stays readable."""
    if isinstance(data.obj, _Mapping) and len(data.obj) == len(data) and hasattr(mmap, "MADV_DONTNEED"):
        data.obj.madvise(mmap.MADV_DONTNEED)


def _copy(file: IO[bytes], size: int) -> _Mapping:
    mapping = _Mapping(-1, size)
    file.readinto(mapping)  # type: ignore[attr-defined]
    return mapping


def _map(descriptor: int, size: int, access: int) -> _Mapping:
    if sys.platform == "win32":
        return _Mapping(descriptor, size, access=access)
    # Before Python 3.13, a file's mmap always keeps a descriptor, of which a process may have only 1,024.
    # An anonymous one keeps none, so the file is laid over that.
    mapping = _Mapping(-1, size, access=access)
    address = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
    protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
    if _system_mmap(address, size, protection, flags, descriptor, 0) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return mapping


if sys.platform != "win32":
    _system_mmap = ctypes.CDLL(None, use_errno=True).mmap
    _system_mmap.restype = ctypes.c_void_p
    _system_mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64
