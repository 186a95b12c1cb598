"""Documents that Google's own FlatBuffers builder writes."""

import flatbuffers
import numpy as np

from etscope.flatbuffer.layout import TableLayout, Vector

ITEM = TableLayout(number="i64", unread=None, name="str", sizes=Vector("i32"))
ROOT = TableLayout(items=Vector(ITEM))
NUMBER_SLOT = 0
NAME_SLOT = 2
SIZES_SLOT = 3


def random_items(generator, count):
    """Zero and empty fields are left out of a table, so these have several vtables."""
    names = ["", "a", "conv", "cone", "a name that is longer than one word", "größe"]
    return [
        {
            "number": generator.choice([0, -1, generator.getrandbits(62)]),
            "name": generator.choice(names),
            "sizes": tuple(range(generator.randrange(4))),
        }
        for _ in range(count)
    ]


def built(items):
    builder = flatbuffers.Builder()
    offsets = [_item(builder, item) for item in items]
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    vector = builder.EndVector()
    builder.StartObject(1)
    builder.PrependUOffsetTRelativeSlot(0, vector, 0)
    builder.Finish(builder.EndObject())
    return memoryview(builder.Output())


def _item(builder, item):
    name = builder.CreateString(item["name"]) if item["name"] else 0
    sizes = builder.CreateNumpyVector(np.array(item["sizes"], "<i4")) if item["sizes"] else 0
    builder.StartObject(ITEM.slots)
    builder.PrependInt64Slot(NUMBER_SLOT, item["number"], 0)
    builder.PrependUOffsetTRelativeSlot(NAME_SLOT, name, 0)
    builder.PrependUOffsetTRelativeSlot(SIZES_SLOT, sizes, 0)
    return builder.EndObject()
