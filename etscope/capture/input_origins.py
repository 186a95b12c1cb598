"""Where inputs are looked for when the caller gives none, since a trace does not log them."""

from enum import Enum
from typing import Any

from etscope.capture import names
from etscope.capture.opening import Capture
from etscope.etrecord.record import EXAMPLE_INPUTS, REPRESENTATIVE_INPUTS, Record


class InputOrigin(Enum):
    """From the most real to the least, which is the order in which every command looks."""

    BUNDLE = "the bundle's"
    SAVED = f"those in {names.CALLS}"
    RECORD = "the record's examples"
    ONES = "all ones"


def known_inputs(capture: Capture) -> list[InputOrigin]:
    """Those that the capture has a file for."""
    files = {InputOrigin.BUNDLE: capture.bundle, InputOrigin.SAVED: capture.files.calls}
    return [origin for origin in InputOrigin if files.get(origin, True)]


def recorded_inputs(record: Record | None, method: str) -> dict[str, Any]:
    """By what a message calls them, the more real ones first. A value is None if the record lacks it."""
    graph_name = record.graph_name(method) if record else None
    if record is None or graph_name is None:
        return {}
    return {
        "the record's representative inputs": record.saved(REPRESENTATIVE_INPUTS),
        "the record's example inputs": record.saved(graph_name + EXAMPLE_INPUTS),
    }
