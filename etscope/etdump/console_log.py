"""The trace and debug buffer that Arm boards print into their console log, as `echo "<base64>" | base64 -d >file`."""

import base64
import binascii
import re

from etscope.errors import FormatError
from etscope.files.blob import Blob
from etscope.files.kinds import log_text

_COLOUR = re.compile(rb"\x1b\[[0-9;?]{0,32}[A-Za-z]")
_OPENING = b'echo "'
_CLOSING = re.compile(rb'"\s{0,8}\|\s{0,8}base64 -d *> *(?P<file>etdump|debug_buffer)\.bin')
_BASE64 = frozenset(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=")


def extract(log: Blob) -> tuple[list[Blob], list[Blob]]:
    """The traces and the debug buffers, in order."""
    text = _COLOUR.sub(b"", log_text(log.data))
    traces: list[Blob] = []
    debug_buffers: list[Blob] = []
    position = 0
    for closing in _CLOSING.finditer(text):
        file = closing["file"].decode()
        name = f"{log.name} ({file}.bin)"
        try:
            data = _last_echo(text[position : closing.start()])
        except binascii.Error as error:
            remedy = "Save the log again with a larger scrollback or a lower baud rate, with nothing else printing."
            raise FormatError(name, f"the base64 text in this log is damaged ({error})", remedy) from None
        found = traces if file == "etdump" else debug_buffers
        found.append(Blob(name, memoryview(data), log.stamp))
        position = closing.end()
    if not traces:
        raise FormatError(log.name, "the trace in this log is cut short", "Save the whole log again.")
    return traces, debug_buffers


def _last_echo(text: bytes) -> bytes:
    """Decode the base64 that `text` ends with."""
    before, opening, encoded = text.rpartition(_OPENING)
    if not opening:
        raise binascii.Error("its start is missing")
    _, _, line_prefix = before.rpartition(b"\n")
    return base64.b64decode(_unwrap(encoded, line_prefix), validate=True)


def _unwrap(encoded: bytes, line_prefix: bytes) -> bytes:
    """Join a line that a terminal or logger wrapped. A logger repeats its prefix, such as a time, on each piece."""
    pieces = encoded.splitlines()
    if line_prefix and line_prefix[-1] not in _BASE64:
        prefix_end = line_prefix[-1:]
        pieces[1:] = [piece.rstrip().rpartition(prefix_end)[2] for piece in pieces[1:]]
    joined = b"".join(pieces)
    return b"".join(joined.split())
