"""The trace and debug buffer that Arm boards print into their console log, as `echo "<base64>" | base64 -d >file`."""

import base64
import binascii
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from etscope.errors import FormatError
from etscope.etdump.reader import promised_size
from etscope.files.blob import Blob
from etscope.files.kinds import log_text, without_white_space

_OPENING = re.compile(rb'e[\r\n]*c[\r\n]*h[\r\n]*o\s*"')  # A terminal may wrap the line anywhere.
_CLOSING = re.compile(rb'"\|base64-d>(?P<file>etdump|debug_buffer)\.bin')  # With no white space.
_LONG_BASE64 = re.compile(rb"(?:[A-Za-z0-9+/][\r\n]{0,3}){32}")  # A script's own `echo` has no such run.
_WHOLE_ECHO = re.compile(rb'[A-Za-z0-9+/=]*"[^|]')  # A finished `echo` with no pipe, such as a checksum's.
_ENDS_IN_BASE64 = re.compile(rb"[\w+/=]\Z")
_WORD_OR_SIGN = re.compile(rb"(\w+)|(\S)")
_LONGEST_PREFIX = 200  # More than any logger puts before a line.
_REMEDY = "Save the whole log again, with a larger scrollback or a lower baud rate, and with nothing else printing."


@dataclass(frozen=True, kw_only=True)
class ConsoleLog:
    traces: list[Blob]
    debug_buffer: Blob | None  # The first. If several traces have tensors, no buffer is used anyway.
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class _Dump:
    is_trace: bool = False
    data: bytes = b""
    fault: str | None = None  # Why it cannot be read; it follows the dump's name.


def read_log(log: Blob) -> ConsoleLog:
    """Read all the dumps: a board prints once per reset. A dump that cannot be read is left out, with a note."""

    def blob(dump: _Dump, file: str) -> Blob:
        return Blob(f"{log.name} ({file})", memoryview(dump.data), log.stamp)

    dumps = list(_dumps(log_text(log.data)))
    traces = [blob(dump, "etdump.bin") for dump in dumps if dump.is_trace]
    if not traces:
        faults = [dump.fault for dump in dumps if dump.fault]
        fault = faults[-1] if faults else "is cut short"
        raise FormatError(log.name, f"the trace in this log {fault}", _REMEDY)
    # A buffer is printed before its trace, and must not pass for another's if that one is lost.
    buffers = [
        blob(dump, "debug_buffer.bin")
        for dump, following in zip(dumps, [*dumps[1:], None], strict=True)
        if dump.data and not dump.is_trace and (following.is_trace if following else len(dumps) == 2)
    ]
    notes = [
        f"{log.name}: base64 dump {number} of {len(dumps)} {dump.fault}, and is left out. {_REMEDY}"
        for number, dump in enumerate(dumps, 1)
        if dump.fault
    ]
    return ConsoleLog(traces=traces, debug_buffer=buffers[0] if buffers else None, notes=notes)


def _dumps(text: bytes) -> Iterator[_Dump]:
    openings = list(_OPENING.finditer(text))
    starts = [*(opening.start() for opening in openings), len(text)]
    yield from _headless(without_white_space(text[: starts[0]]))
    for opening, (start, end) in zip(openings, pairwise(starts), strict=True):
        _, _, line_prefix = text[max(start - _LONGEST_PREFIX, 0) : start].replace(b"\r", b"\n").rpartition(b"\n")
        echoed = _without_prefixes(text[opening.end() : end], line_prefix)
        joined = without_white_space(echoed)
        if closing := _CLOSING.search(joined):
            yield _decoded(joined[: closing.start()], is_trace=closing["file"] == b"etdump")
            yield from _headless(joined[closing.end() :])
        elif _LONG_BASE64.match(echoed.lstrip()) and not _WHOLE_ECHO.match(joined):
            yield _Dump(fault="is cut short")


def _headless(joined: bytes) -> Iterator[_Dump]:
    return (_Dump(fault="has lost its start") for _ in _CLOSING.finditer(joined))


def _without_prefixes(echoed: bytes, line_prefix: bytes) -> bytes:
    """Remove the prefix that a logger repeats on each piece of a wrapped line. Its numbers, such as the time, vary."""
    if not line_prefix.strip() or _ENDS_IN_BASE64.search(line_prefix):
        return echoed
    parts = [rb"\w+\b" if word else re.escape(sign) for word, sign in _WORD_OR_SIGN.findall(line_prefix)]
    end = rb"[ \t]" if line_prefix[-1:].isspace() else b""
    return re.sub(rb"[\r\n][ \t]*" + rb"[ \t]*".join(parts) + end, b"\n", echoed)


def _decoded(encoded: bytes, *, is_trace: bool) -> _Dump:
    try:
        data = base64.b64decode(encoded, validate=True)
    except binascii.Error as error:
        return _Dump(fault=f"is damaged ({error})")
    # Characters that are lost or added in fours still decode, and shift all that follows them.
    promised = promised_size(memoryview(data)) if is_trace else 0
    if promised and len(data) != promised and (len(data) < promised or any(data[promised:])):
        return _Dump(fault=f"is damaged (it has {len(data):,} bytes, and should have {promised:,})")
    return _Dump(is_trace=is_trace, data=data)
