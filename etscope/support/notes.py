"""Notes that a reader must see before the figures."""

from collections.abc import Iterable


class Lead(str):
    """A note that changes what a result's figures mean, so every view shows it first."""


REFERENCE_TIMES = Lead("Times of etscope's reference runtime: torch's kernels on this computer, not a device's.")
EMULATED_TIMES = Lead("An emulator shows which kernels are chosen and what they compute; its times are no device's.")
MADE_UP_INPUTS = "Every input was all ones"  # Stored captures have notes that begin so.


def has_made_up_inputs(notes: Iterable[str]) -> bool:
    return any(note.startswith(MADE_UP_INPUTS) for note in notes)


def leads(notes: Iterable[str]) -> list[str]:
    return [note for note in notes if isinstance(note, Lead)]


def footnotes(notes: Iterable[str]) -> list[str]:
    return [note for note in notes if not isinstance(note, Lead)]
