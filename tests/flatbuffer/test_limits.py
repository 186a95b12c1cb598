"""A small file cannot describe a vast tree."""

import struct

import pytest

from etscope import FormatError, Inspector

SLOTS = 6
VTABLE_BYTES = 4 + 2 * SLOTS
LIST_LENGTH = 20_000


def table_with_a_list(slot, length):
    """A vtable, a table with one field, and that field's list, whose items all point at the next such table."""
    offsets = [0] * SLOTS
    offsets[slot] = 4
    vtable = struct.pack(f"<HH{SLOTS}H", VTABLE_BYTES, 8, *offsets)
    table = struct.pack("<iI", VTABLE_BYTES, 4)
    items = [4 * (length - index) + VTABLE_BYTES for index in range(length)]
    return vtable + table + struct.pack(f"<I{length}I", length, *items)


def fanning_out(identifier, outer_slot, inner_slot):
    header = struct.pack("<I4s", 8 + VTABLE_BYTES, identifier)
    lists = table_with_a_list(outer_slot, LIST_LENGTH) + table_with_a_list(inner_slot, LIST_LENGTH)
    return header + lists + table_with_a_list(SLOTS - 1, 0)


@pytest.mark.parametrize("identifier, outer, inner", [(b"ED00", 1, 3), (b"ET12", 1, 2)])
def test_offsets_that_fan_out_hit_a_limit(identifier, outer, inner):
    with pytest.raises(FormatError, match="fan out|more than its .* bytes can hold"):
        Inspector.open(fanning_out(identifier, outer, inner))
