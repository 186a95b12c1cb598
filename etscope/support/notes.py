"""Notes on a result. A note that code must recognise has a code, so that nothing depends on its words."""

from collections.abc import Iterable
from enum import Enum


class NoteCode(str, Enum):
    """Manifests store these values."""

    LEAD = "lead"  # It changes what a result's figures mean, so every view shows it first.
    CONCLUSION = "conclusion"  # A view that shows the result's conclusion has said it already.
    LIMIT_OF_TRIAGE = "limit of triage"
    MADE_UP_INPUTS = "made-up inputs"
    IR_CHECK_OFF = "IR check off"


class Note(str):
    code: NoteCode

    def __new__(cls, text: str, code: NoteCode) -> "Note":
        note = super().__new__(cls, text)
        note.code = code
        return note

    def __getnewargs__(self) -> tuple[str, NoteCode]:  # type: ignore[override]
        return str(self), self.code


REFERENCE_TIMES = Note(
    "Times of etscope's reference runtime: torch's kernels on this computer, not a device's.", NoteCode.LEAD
)
EMULATED_TIMES = Note(
    "An emulator shows which kernels are chosen and what they compute; its times are no device's.", NoteCode.LEAD
)


def code_of(note: str) -> NoteCode | None:
    return note.code if isinstance(note, Note) else None


def with_code(notes: Iterable[str], code: NoteCode) -> list[str]:
    return [note for note in notes if code_of(note) is code]


def without_code(notes: Iterable[str], code: NoteCode) -> list[str]:
    return [note for note in notes if code_of(note) is not code]


def leads(notes: Iterable[str]) -> list[str]:
    return with_code(notes, NoteCode.LEAD)


def footnotes(notes: Iterable[str]) -> list[str]:
    return without_code(notes, NoteCode.LEAD)
