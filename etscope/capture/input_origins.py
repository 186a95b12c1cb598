"""Where inputs are looked for when the caller gives none, since a trace does not log them."""

from enum import Enum
from typing import Any

from etscope.capture import names
from etscope.capture.opening import Capture
from etscope.etrecord.record import EXAMPLE_INPUTS, REPRESENTATIVE_INPUTS, Record


class InputOrigin(Enum):
    """The members go from the most real to the least, which is the order in which every command looks."""

    BUNDLE = "the bundle's"
    SAVED = f"those in {names.CALLS}"
    RECORD = "the record's examples"
    ONES = "all ones"


def known_inputs(capture: Capture) -> list[InputOrigin]:
    """List the origins to try, leaving out the bundle and the saved calls if the capture lacks them."""
    files = {InputOrigin.BUNDLE: capture.bundle, InputOrigin.SAVED: capture.files.calls}
    return [origin for origin in InputOrigin if files.get(origin, True)]


def recorded_inputs(record: Record | None, method: str) -> dict[str, Any]:
    """Return the record's inputs by description, the more real ones first. Those that it lacks are None."""
    graph_name = record.graph_name(method) if record else None
    if record is None or graph_name is None:
        return {}
    return {
        "the record's representative inputs": record.saved(REPRESENTATIVE_INPUTS),
        "the record's example inputs": record.saved(graph_name + EXAMPLE_INPUTS),
    }
