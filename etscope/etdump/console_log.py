"""The trace and debug buffer that Arm boards print into their console log, as `echo "<base64>" | base64 -d >file`."""

import base64
import binascii
import re

from etscope.errors import FormatError
from etscope.files.blob import Blob
from etscope.files.kinds import log_text

_COLOUR = re.compile(rb"\x1b\[[0-9;?]{0,32}[A-Za-z]")
_END = re.compile(rb'"\s{0,8}\|\s{0,8}base64 -d *> *(etdump|debug_buffer)\.bin')
_OPENING = b'echo "'
_BASE64 = frozenset(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=")


def extract(log: Blob) -> tuple[list[Blob], list[Blob]]:
    """The traces and the debug buffers, in order."""
    text = _COLOUR.sub(b"", log_text(log.data))
    found: dict[bytes, list[Blob]] = {b"etdump": [], b"debug_buffer": []}
    position = 0
    for end in _END.finditer(text):
        start = text.rfind(_OPENING, position, end.start())
        name = f"{log.name} ({end[1].decode()}.bin)"
        try:
            if start < 0:
                raise binascii.Error("its start is missing")
            prefix = text[text.rfind(b"\n", position, start) + 1 or position : start]
            data = base64.b64decode(_unwrap(text[start + len(_OPENING) : end.start()], prefix), validate=True)
        except binascii.Error as error:
            remedy = "Save the log again with a larger scrollback or a lower baud rate, with nothing else printing."
            raise FormatError(name, f"the base64 text in this log is damaged ({error})", remedy) from None
        found[end[1]].append(Blob(name, memoryview(data), log.stamp))
        position = end.end()
    if not found[b"etdump"]:
        raise FormatError(log.name, "the trace in this log is cut short", "Save the whole log again.")
    return found[b"etdump"], found[b"debug_buffer"]


def _unwrap(encoded: bytes, prefix: bytes) -> bytes:
    """Join a line that a terminal or logger wrapped. A logger repeats its prefix, such as a time, on each piece."""
    first, *rest = encoded.splitlines() or [b""]
    separator = prefix[-1:] if prefix and prefix[-1] not in _BASE64 else b""
    pieces = [line.rstrip().rpartition(separator)[2] if separator else line for line in rest]
    return b"".join(b"".join([first, *pieces]).split())
