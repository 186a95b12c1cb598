"""`capture.json`: what made a capture, how to read it, and which files etscope wrote. Other tools write none."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from itertools import zip_longest
from typing import Any, get_args, get_origin

from etscope.capture.device import Device, PeakMemory
from etscope.capture.origin import CaptureOrigin, Revision
from etscope.errors import FormatError
from etscope.files.blob import Blob
from etscope.files.text import decode_text, read_versioned_json
from etscope.support.notes import Note, NoteCode, code_of

FORMAT, VERSION = "etscope-capture", 3
_MAX_BYTES = 64 << 20  # Room for the methods of millions of runs.
_HEAD_BYTES = 400  # The format's name is the first entry.
_MADE_UP_WORDS = "Every input was all ones"
_REMEDY = "Delete the file; the capture opens without it."


@dataclass(frozen=True, kw_only=True)
class SizeFault:
    """A dynamic program's failure at a size that none of its traced runs has."""

    method: str = ""
    explanation: str = ""
    is_wrong: bool = False  # It gave wrong outputs, as against none.
    module: str | None = None
    source: str | None = None


@dataclass(frozen=True, kw_only=True)
class Manifest:
    runtime: str = ""  # "reference" or "executorch"; empty for a capture from elsewhere that etscope only saved.
    cpu: str = ""
    versions: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    run_methods: list[str] = field(default_factory=list)  # The method of each run in each timing trace.
    tensor_methods: list[str] = field(default_factory=list)  # Likewise for the trace that captured tensors.

    # Version 1 has none of the following.
    device: Device | None = None
    untraced_seconds: list[float] = field(default_factory=list)  # The calls of `run_methods`, made without the tracer.
    memory: PeakMemory | None = None  # Of the process that made the untraced calls.
    pairing: str = ""  # The same in two captures whose runs were made in pairs, trace by trace and run by run.
    notes: list[str] = field(default_factory=list)
    ticks: str = ""
    clock_hz: float | None = None
    stated_methods: list[str] = field(default_factory=list)  # `run_methods` as the user gave it, such as "decode*".
    stated_phases: list[str] = field(default_factory=list)  # Likewise `phases`.
    salvage: bool = False
    from_console_log: bool = False
    bundle: str = ""  # The file that gives the program and the inputs, if a bundle does.
    trace_sizes: list[int] = field(default_factory=list)
    files: dict[str, str] | None = None  # The fingerprint of each file that etscope wrote, by name.

    # Version 2 has none of the following.
    program: str = ""  # The fingerprint of the program that ran, whoever wrote its file.
    size_fault: SizeFault | None = None
    commit: str = ""
    date: str = ""
    commit_number: int | None = None
    input_shapes: dict[str, str] = field(default_factory=dict)  # By method.

    @property
    def origin(self) -> CaptureOrigin:
        device, threads = self.device or Device(), self.options.get("threads")
        return CaptureOrigin(
            revision=Revision(commit=self.commit, date=self.date, commit_number=self.commit_number),
            device=device.name,
            is_emulated=device.is_emulated,
            threads=threads if isinstance(threads, int) else None,
            input_shapes=self.input_shapes,
        )

    @property
    def has_own_export(self) -> bool:
        """Whether etscope exported the program, and did not only run it. Only an export records its backends."""
        return "backends" in self.options

    def describes(self, traces: Sequence[Blob]) -> bool:
        """Whether it applies to these traces. It does not if all those that it was written for have been replaced."""
        sizes = {len(trace.data) for trace in traces}
        return not sizes or not self.trace_sizes or not sizes.isdisjoint(self.trace_sizes)

    def to_json(self) -> str:
        document = {"format": FORMAT, "version": VERSION, **asdict(self), "note_codes": [*map(code_of, self.notes)]}
        return json.dumps(document, indent=1, default=str) + "\n"


def is_manifest(blob: Blob) -> bool:
    return len(blob.data) < _MAX_BYTES and FORMAT in decode_text(blob.data[:_HEAD_BYTES])


def read_manifest(blob: Blob) -> Manifest:
    document = read_versioned_json(blob, FORMAT, VERSION, _REMEDY)
    manifest = _record_of(Manifest, document, blob.name)
    codes = document.get("note_codes")
    if not isinstance(codes, list):  # Before version 3, only a note's words tell.
        codes = [note.startswith(_MADE_UP_WORDS) and NoteCode.MADE_UP_INPUTS for note in manifest.notes]
    pairs = zip_longest(manifest.notes, codes[: len(manifest.notes)])
    notes = [Note(note, NoteCode(code)) if code in [*NoteCode] else note for note, code in pairs]
    return replace(manifest, notes=notes)


def _record_of(kind: Any, document: dict[str, Any], subject: str) -> Any:
    values = {}
    for spec in fields(kind):
        if spec.name not in document:
            continue
        value = document[spec.name]
        inner = next(filter(is_dataclass, get_args(spec.type)), None)
        if inner and isinstance(value, dict):
            value = _record_of(inner, value, subject)
        if not _is_of_type(value, spec.type):
            raise FormatError(subject, f"`{spec.name}` has the wrong type", _REMEDY)
        values[spec.name] = value
    return kind(**values)


def _is_of_type(value: Any, annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is list:
        return isinstance(value, list) and all(_is_of_type(item, arguments[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict)
    if origin is not None:
        return any(_is_of_type(value, member) for member in arguments)
    return isinstance(value, (int, float) if annotation is float else annotation)
