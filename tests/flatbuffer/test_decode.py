import random

import pytest

from etscope.errors import Damage
from etscope.flatbuffer.decode import decode
from etscope.flatbuffer.layout import TableLayout, Vector
from tests.flatbuffer.documents import ROOT, built, random_items


def test_what_googles_builder_wrote_is_read():
    items = random_items(random.Random(0), 100)
    assert decode(built(items), ROOT) == {"items": items}


def test_a_field_newer_than_the_file_has_its_default():
    newer = TableLayout(items=Vector(TableLayout(number="i64", a=None, b=None, c=None, added="f32")))
    data = built([{"number": 7, "name": "x", "sizes": ()}])
    assert decode(data, newer) == {"items": [{"number": 7, "added": 0.0}]}


def test_a_file_cut_anywhere_in_its_data_is_damage():
    data = built([{"number": 7, "name": "last", "sizes": (1, 2)}])
    end_of_data = bytes(data).index(b"last") + len("last")
    for size in range(end_of_data):
        with pytest.raises(Damage, match="cut short"):
            decode(data[:size], ROOT)
