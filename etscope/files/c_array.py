"""A program or a bundle as C source, such as firmware's `model_pte.h`, from `pte_to_header.py` or `xxd -i`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from etscope.errors import Damage
from etscope.files.text import decode_text

PROGRAM, BUNDLE = b"ET", b"BP"

_FIRST_BYTES = 256
_HEAD_BYTES = 1 << 16  # Room for a licence and some declarations before the array.
_PIECE_CHARACTERS = 1 << 20  # A string for every element at once would take sixty times the program's size.
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|//[^\r\n]*", re.DOTALL)
# The first eight elements, which end with the identifier. From standard input, `xxd -i` writes no declaration.
_FIRST_ELEMENTS = re.compile(r"(?:\A|\{)((?:\s*\w+\s*,){8})")
_IDENTIFIER = re.compile(rb"(%b|%b)\d\d" % (PROGRAM, BUNDLE))
_INTEGER = re.compile(r"(?:0x([0-9a-f]{1,16})|(0[0-7]{0,16})|([1-9][0-9]{0,2}))u?", re.IGNORECASE)
_BASES = (16, 8, 10)  # One for each group of `_INTEGER`.
_CHARACTERS_SHOWN = 30


def identifier_in(data: memoryview) -> bytes | None:
    """Return PROGRAM or BUNDLE, if this is C source that holds one."""
    if "\0" in decode_text(data[:_FIRST_BYTES]):  # A binary file, such as a zip, may have a header inside it.
        return None
    head = _COMMENT.sub(" ", decode_text(data[:_HEAD_BYTES]))
    return next((identifier for _, identifier in _arrays(head)), None)


def decode(data: memoryview) -> memoryview:
    """The bytes of the array that `identifier_in` found. Raises Damage."""
    source = _COMMENT.sub(" ", decode_text(data))
    start, _ = next(_arrays(source))
    end = source.find("}", start)
    if end < 0 and start > 0:
        raise Damage("it is cut short, with no closing brace")
    if end < 0:
        end = len(source)
    if any(_arrays(source[end:])):
        raise Damage("it has several programs, and only a compiler can tell which one is used")
    return memoryview(_elements(source, start, end))


def _arrays(source: str) -> Iterator[tuple[int, bytes]]:
    """Where the elements of each program or bundle start, and its identifier."""
    for match in _FIRST_ELEMENTS.finditer(source):
        with suppress(Damage):
            if identifier := _IDENTIFIER.fullmatch(_elements(source, *match.span(1))[4:]):
                yield match.start(1), bytes(identifier[1])


def _elements(source: str, start: int, end: int) -> bytearray:
    byte_of = cache(_byte)
    data = bytearray()
    while start < end:
        comma = source.find(",", start + _PIECE_CHARACTERS, end)
        stop = end if comma < 0 else comma
        elements = source[start:stop].split(",")
        if stop == end and not elements[-1].strip():  # C allows a comma after the last.
            elements.pop()
        data.extend(map(byte_of, elements))
        start = stop + 1
    return data


def _byte(element: str) -> int:
    match = _INTEGER.fullmatch(element.strip())
    if match and match.lastindex:
        value = int(match[match.lastindex], _BASES[match.lastindex - 1])
        if value <= 0xFF:
            return value
    raise Damage(f"its element {element.strip()[:_CHARACTERS_SHOWN]!r} is not a byte")
