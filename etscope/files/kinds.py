"""Tell what a file is from its content."""

import re
from enum import Enum

from etscope.errors import Damage, FormatError
from etscope.files import text_mode
from etscope.files.archive import Archive, is_zip
from etscope.files.blob import Blob
from etscope.files.text import decode_text
from etscope.support.caller import hint

RECORD_MARKER = "ETRECORD_V0"
NO_EVENTS_REMEDY = (
    "Build the runtime with -DEXECUTORCH_ENABLE_EVENT_TRACER=ON (Android: EXECUTORCH_ANDROID_PROFILING=ON), "
    "give it an ETDumpGen, and write the trace after the method has run."
)
# Either end of a printed trace, less its white space. It begins with ED00 in base64, after a size prefix or none.
_LOG_MARKS = (
    re.compile(rb'echo"(?:[\w+/]{8}AABFRDAw|[\w+/]{4}AEVEMD)'),
    re.compile(rb'"(?<=[\w+/=]{16}")\|base64-d>etdump\.bin'),
)
_COLOUR = re.compile(rb"\x1b\[[0-9;?]{0,32}[A-Za-z]")
# Noise can fill any part of a log, so it is looked at in several places.
_LOG_SAMPLES = 32
_LOG_SAMPLE_BYTES = 256
_PLAIN_TEXT = re.compile(rb"[ -~\r\n]{100}")
_HEAD_BYTES = 4096  # Enough to tell text from numbers.
_FIRST_MEMBER_BYTES = 512  # A zip's first header, with room for a folder in the name.
_BYTES_SHOWN = 12  # As far as the identifier of a size-prefixed FlatBuffer.
_NOT_TEXT = re.compile("[\x01-\x08\x0e-\x1a\N{REPLACEMENT CHARACTER}]")
_MOST_NOISE_IN_TEXT = 0.2  # A serial line adds some to a log at reset; in numbers it is about half of the bytes.


class FileKind(Enum):
    TRACE = "an ETDump trace"
    RECORD = "an ETRecord"
    PROGRAM = "a program (.pte)"
    DATA = "a weights file (.ptd)"
    BUNDLE = "a bundled program (.bpte)"
    LOG = "a console log with a trace in it"
    ZIP = "a zip archive"


_WHERE_IT_BELONGS = {
    FileKind.TRACE: "it belongs in the capture argument",
    FileKind.LOG: "it belongs in the capture argument",
    FileKind.RECORD: "it belongs in {etrecord}",
    FileKind.PROGRAM: "it belongs in {pte}",
    FileKind.DATA: "it belongs in {data}",
    FileKind.BUNDLE: "it belongs in {bundle}",
}
_C_SUFFIXES = (".h", ".hpp", ".c", ".cc", ".cpp")
_IDENTIFIERS = {b"ED": FileKind.TRACE, b"ET": FileKind.PROGRAM, b"FT": FileKind.DATA, b"BP": FileKind.BUNDLE}


def recognise(blob: Blob) -> FileKind | None:
    if is_zip(blob.data):
        return FileKind.RECORD if _is_record(blob) else FileKind.ZIP
    if kind := _flatbuffer_kind(bytes(blob.data[:_HEAD_BYTES])):
        return kind
    return FileKind.LOG if _is_log(blob) else None


def require(blob: Blob, wanted: FileKind) -> None:
    kind = recognise(blob)
    if kind is not wanted:
        raise wrong_kind(blob, kind, wanted.value)


def wrong_kind(blob: Blob, found: FileKind | None, wanted: str) -> FormatError:
    """Explain why `blob` is not what was `wanted`."""
    if found in _WHERE_IT_BELONGS:
        remedy = hint(f"Check the order of the arguments: {_WHERE_IT_BELONGS[found]}.", "Check the path.")
        return FormatError(blob.name, f"this is {found.value}, not {wanted}", remedy)
    if not blob.data:
        remedy = "Copy or write it again; an interrupted transfer or a full disk leaves files like this."
        if "trace" in wanted:
            remedy += f" So does a runtime that traced nothing. {NO_EVENTS_REMEDY}"
        return FormatError(blob.name, f"the file is empty, so it is not {wanted}", remedy)
    if is_lfs_pointer(blob):
        return FormatError(blob.name, "this is a Git LFS pointer, not the file itself", "Run `git lfs pull`.")
    if found is FileKind.ZIP:
        cause = f"this zip archive has no {RECORD_MARKER} marker and is not {wanted}"
        return FormatError(blob.name, cause, "Unzip it and pass the file that you mean.")
    if "program" in wanted and blob.name.endswith(_C_SUFFIXES):
        cause = f"this C source has no array of plain numbers that begins as {wanted} does"
        return FormatError(blob.name, cause, "Name the file that defines the array, or generate that again.")
    first_bytes = bytes(blob.data[:_BYTES_SHOWN]).hex(" ")
    begins = "it is text" if _is_text(blob.data[:_HEAD_BYTES]) else f"it begins with {first_bytes}"
    remedy = "Check the path, and that the file was copied in binary mode (`adb pull`, not `adb shell cat`)."
    return FormatError(blob.name, f"this is not {wanted}: {begins}", remedy)


def is_lfs_pointer(blob: Blob) -> bool:
    return decode_text(blob.data[:_HEAD_BYTES]).startswith("version https://git-lfs")


def log_text(data: memoryview) -> bytes:
    """Remove zero bytes and colour codes, since only a log's ASCII matters."""
    return _COLOUR.sub(b"", bytes(data).replace(b"\0", b""))


def without_white_space(text: bytes) -> bytes:
    return text.translate(None, b" \t\r\n")


def _flatbuffer_kind(head: bytes) -> FileKind | None:
    """After the root's offset come two letters for the format and two digits for its version."""
    letters = head[4:6]
    version = head[6:8]
    # Text has no zero byte, and a FlatBuffer's offsets have many.
    if letters in _IDENTIFIERS and version.isdigit() and b"\0" in head:
        return _IDENTIFIERS[letters]
    # The C++ runtime writes its size before a trace, and text mode can make that longer.
    after_size_prefix = head[8:12], text_mode.head_without_returns(memoryview(head))[8:12]
    return FileKind.TRACE if b"ED00" in after_size_prefix else None


def _is_record(blob: Blob) -> bool:
    try:
        return any(name.rpartition("/")[2] == RECORD_MARKER for name in Archive(blob).members)
    except Damage:
        # A cut zip has lost its index, but the marker is the first member.
        return RECORD_MARKER.encode() in bytes(blob.data[:_FIRST_MEMBER_BYTES])


def _is_text(sample: memoryview) -> bool:
    text = log_text(sample).decode(errors="replace")
    return len(_NOT_TEXT.findall(text)) < _MOST_NOISE_IN_TEXT * len(text)


def _is_log(blob: Blob) -> bool:
    """Only a file with some text in it is searched, since weights and tensors can take gigabytes."""
    starts = range(0, len(blob.data), len(blob.data) // _LOG_SAMPLES + 1)
    samples = (log_text(blob.data[start : start + _LOG_SAMPLE_BYTES]) for start in starts)
    if not _is_text(blob.data[:_HEAD_BYTES]) and not any(map(_PLAIN_TEXT.search, samples)):
        return False
    text = without_white_space(log_text(blob.data))
    return any(mark.search(text) for mark in _LOG_MARKS)
