"""Tell which unknown fields are references, so that a rewritten document can keep what they point to.

The format does not mark a field's type. A reference points to bytes that nothing known accounts for, in every table
that has the field; a number that did so by chance in all of them would be taken for one.
"""

from collections import defaultdict

import numpy as np

from etscope.flatbuffer.decode import TableDecoder
from etscope.flatbuffer.layout import SCALARS, UNKNOWN, Document, Table, TableLayout
from etscope.flatbuffer.wire import LENGTH_BYTES, REFERENCE_BYTES, VTABLE_ENTRY_BYTES


class ReferenceSurvey(TableDecoder):
    """A second reading of a document, which notes the bytes of all that its layouts describe."""

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self._is_content = np.zeros(len(document.data), bool)
        self._is_vtable = np.zeros(len(document.data), bool)
        self._places: dict[tuple[TableLayout, int], list[int]] = defaultdict(list)
        self.root()
        self._references = {field for field, places in self._places.items() if all(map(self._points_away, places))}

    def target(self, layout: TableLayout, slot: int, position: int) -> int | None:
        """Where the unknown field at `position` points, if it is a reference."""
        return position + self._read("u32", position) if (layout, slot) in self._references else None

    def unknown_parts(self) -> bytes:
        """The document with all known content blanked, so that a part of a model gives nothing of the rest away."""
        return np.where(self._is_content, np.uint8(0), np.frombuffer(self._data, np.uint8)).tobytes()

    def table(self, layout: TableLayout, reference: int) -> Table:
        table = super().table(layout, reference)
        position = reference + self._read("u32", reference)
        vtable = position - self._read("i32", position)
        self._is_vtable[vtable : vtable + self._read("u16", vtable)] = True
        self._is_content[position : position + self._read("u16", vtable + VTABLE_ENTRY_BYTES)] = True
        if UNKNOWN in table:
            for slot, span in table[UNKNOWN].spans.items():
                self._places[layout, slot].append(position + span.start)
        return table

    def _vector(self, reference: int, itemsize: int, cost_per_item: int) -> tuple[int, int]:
        start, length = super()._vector(reference, itemsize, cost_per_item)
        self._is_content[start - LENGTH_BYTES : start + length * itemsize] = True
        return start, length

    def _points_away(self, position: int) -> bool:
        last_word = len(self._data) - REFERENCE_BYTES
        target = position + self._read("u32", position) if position <= last_word else position
        if target > last_word or position % REFERENCE_BYTES or target % REFERENCE_BYTES:
            return False
        # A vector starts with its length and a table with the distance to its vtable, and both fit in the document.
        starts_an_object = abs(self._read("i32", target)) <= len(self._data)
        return starts_an_object and not self._is_content[target] and not self._is_vtable[target]

    def _read(self, scalar: str, position: int) -> int:
        return SCALARS[scalar].unpack_from(self._data, position)[0]
