"""Zip archives whose uncompressed members are read in place."""

import struct
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from etscope.errors import Damage
from etscope.files.blob import Blob, BlobReader, unpack

MAX_MEMBERS = 100_000  # A record has a few for each method, and one for each tensor that it saves.
_MEMBER_MAGIC = b"PK\x03\x04"
_EMPTY_ARCHIVE_MAGIC = b"PK\x05\x06"
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # The magic, then the lengths of the name and of the extra field.
_ENCRYPTED_FLAG = 0x1


def is_zip(data: memoryview) -> bool:
    return data[:4] in (_MEMBER_MAGIC, _EMPTY_ARCHIVE_MAGIC)


class Archive:
    """The files in a zip. Raises Damage."""

    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        with _zip_errors():
            self._zip = zipfile.ZipFile(BlobReader(blob.data))
        entries = self._zip.infolist()
        if len(entries) > MAX_MEMBERS:
            raise Damage(f"it has {len(entries):,} members; the limit is {MAX_MEMBERS:,}")
        named = ((entry.filename.replace("\\", "/"), entry) for entry in entries)
        self.members = {name: entry for name, entry in named if not _is_clutter(name)}
        self._allowance = blob.allowance()
        self._allowance.require_within(sum(entry.file_size for entry in self.members.values()))

    def member(self, name: str) -> Blob:
        """Open a member that may be an archive itself, and then shares this one's limit on unpacking."""
        return Blob(f"{self.blob.name}/{name}", self.read(name), unpacked_from=self._allowance)

    def read(self, name: str, *, verify: bool = False) -> memoryview:
        """A member's bytes. `verify` checks the CRC of an uncompressed member, which reads all of it."""
        entry = self.members[name]
        if entry.flag_bits & _ENCRYPTED_FLAG:
            raise Damage(f"{name} is encrypted")
        if entry.compress_type == zipfile.ZIP_DEFLATED:
            with _zip_errors(), self._zip.open(entry) as stream:
                return unpack(stream, (self.blob.name, name), self._allowance)
        if entry.compress_type != zipfile.ZIP_STORED:
            # Python unpacks bzip2 and LZMA members with no bound on memory.
            raise Damage(f"{name} uses compression method {entry.compress_type}; only store and deflate are read")
        member = self._in_place(name, entry)
        if verify and zlib.crc32(member) != entry.CRC:
            raise Damage(f"{name} fails its checksum")
        return member

    def head(self, name: str, count: int) -> memoryview:
        """A member's first `count` bytes, without unpacking the rest."""
        entry = self.members[name]
        if entry.compress_type != zipfile.ZIP_DEFLATED or entry.flag_bits & _ENCRYPTED_FLAG:
            return self.read(name)[:count]
        with _zip_errors(), self._zip.open(entry) as stream:
            return memoryview(stream.read(count))

    def _in_place(self, name: str, entry: zipfile.ZipInfo) -> memoryview:
        data = self.blob.data
        start = entry.header_offset
        if not 0 <= start <= len(data) - _LOCAL_HEADER.size:
            raise Damage(f"{name} lies outside the archive")
        magic, name_length, extra_length = _LOCAL_HEADER.unpack_from(data, start)
        start += _LOCAL_HEADER.size + name_length + extra_length
        member = data[start : start + entry.file_size]
        if magic != _MEMBER_MAGIC or len(member) != entry.file_size:
            raise Damage(f"{name} is cut short")
        return member


def _is_clutter(name: str) -> bool:
    """Whether it is a folder's own entry, or something that macOS adds to a zip."""
    _, _, leaf = name.rpartition("/")
    return not leaf or name.startswith("__MACOSX/") or leaf.startswith("._") or leaf == ".DS_Store"


@contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, ValueError, NotImplementedError) as error:
        raise Damage(f"the zip is cut short or altered ({error})") from None
