"""Facts of the FlatBuffer wire format.

A file starts with a reference to its root table, then an identifier. A reference is the distance forward to its target.
A table starts with the distance back to its header (vtable), which holds its own size, the table's size, and for each
slot the field's offset in the table, or 0 if the field is absent. A vector or string starts with its length.
"""

from etscope.errors import Damage

REFERENCE_BYTES = 4
LENGTH_BYTES = 4
IDENTIFIER_START = 4
IDENTIFIER_END = 8
VTABLE_HEAD_BYTES = 4
VTABLE_ENTRY_BYTES = 2
MAX_BYTES = (1 << 31) - 1  # The distance to a vtable is a signed 32-bit number.


def vtable_bytes(slots: int) -> int:
    """The size of a vtable with so many slots, which is also where the next slot's entry would lie."""
    return VTABLE_HEAD_BYTES + VTABLE_ENTRY_BYTES * slots


def require_identifier(data: memoryview, known: bytes) -> None:
    """Raises Damage for another version of the format."""
    identifier = bytes(data[IDENTIFIER_START:IDENTIFIER_END])
    if identifier != known:
        raise Damage(f"its format is {identifier.decode(errors='replace')}, and only {known.decode()} is known")
