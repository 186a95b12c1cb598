import random

import numpy as np
import pytest

from etscope.errors import Damage
from etscope.flatbuffer.columns import ColumnBuffer, Tables
from etscope.flatbuffer.interning import Interner
from tests.flatbuffer.documents import NAME_SLOT, NUMBER_SLOT, SIZES_SLOT, built, random_items


def item_tables(data):
    buffer = ColumnBuffer(data)
    root = Tables(buffer, buffer.follow(np.zeros(1, np.int64)))
    _, tables = root.children(0)
    return tables


@pytest.mark.parametrize("count", [0, 5, 2000])  # Many tables take other paths than a few.
def test_columns_hold_what_googles_builder_wrote(count):
    items = random_items(random.Random(count), count)
    tables = item_tables(built(items))
    assert tables.scalar(NUMBER_SLOT, "<i8").tolist() == [item["number"] for item in items]
    _, lengths = tables.vectors(SIZES_SLOT)
    assert lengths.tolist() == [len(item["sizes"]) for item in items]

    interner = Interner()
    codes = interner.field(tables, NAME_SLOT)
    texts = {code: text.decode() for text, code in interner.codes.items()} | {-1: ""}
    assert [texts[code] for code in codes] == [item["name"] for item in items]


def test_a_file_that_is_cut_is_damage():
    data = built(random_items(random.Random(0), 50))
    with pytest.raises(Damage, match="cut short"):
        item_tables(data[: len(data) // 2]).scalar(NUMBER_SLOT, "<i8")
