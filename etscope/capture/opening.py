"""A capture, opened: its traces as one, and whichever of the other files it has."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from etscope.capture import names
from etscope.capture.finding import CaptureFiles, NamedFiles, choose_files, find_files
from etscope.capture.manifest import Manifest, read_manifest
from etscope.capture.origin import CaptureOrigin
from etscope.errors import FormatError, UsageError
from etscope.etdump.merge import merge
from etscope.etdump.reader import read_trace
from etscope.etdump.salvage import salvage_trace
from etscope.etdump.trace import Trace
from etscope.etrecord.record import Record
from etscope.files import text_mode
from etscope.files.blob import Blob, Source
from etscope.files.ownership import fingerprint
from etscope.program.bundle import Bundle
from etscope.program.external import NO_WEIGHTS, ExternalWeights, read_external_weights
from etscope.program.model import Program
from etscope.program.reader import read_program
from etscope.program.unknown import NEWER
from etscope.support.caller import hint

STALE_OUTPUTS = "its program or its trace was replaced after etscope saved the outputs"
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ReadSettings:
    """What the caller knows of a capture and its files do not say. A saved capture remembers them."""

    run_methods: str | Sequence[str] | None = None
    phases: str | Sequence[str] | None = None
    ticks: str | None = None
    clock_hz: float | None = None
    salvage: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Capture:
    name: str
    files: CaptureFiles
    settings: ReadSettings
    trace: Trace | None
    process_of_block: np.ndarray  # Which trace file each block came from.
    record: Record | None = None
    program: Program | None = None
    external_weights: ExternalWeights = NO_WEIGHTS
    debug_buffer: Blob | None = None
    bundle: Bundle | None = None
    manifest: Manifest | None = None
    notes: tuple[str, ...] = ()

    @property
    def from_console_log(self) -> bool:
        return self.files.from_console_log or bool(self.manifest and self.manifest.from_console_log)

    @property
    def runtime(self) -> str | None:
        """The runtime that etscope ran it on; None for a capture from elsewhere."""
        return (self.manifest.runtime or None) if self.manifest else None

    @property
    def cpu(self) -> str | None:
        return (self.manifest.cpu or None) if self.manifest else None

    @property
    def origin(self) -> CaptureOrigin:
        return self.manifest.origin if self.manifest else CaptureOrigin()

    @property
    def options(self) -> Mapping[str, Any]:
        """The options that etscope ran it with."""
        return self.manifest.options if self.manifest else {}

    @property
    def has_tensors_to_check(self) -> bool:
        return bool(self.record and self.debug_buffer and self.trace and self.trace.is_tensor().any())

    @property
    def pairing(self) -> str:
        return self.manifest.pairing if self.manifest else ""

    @property
    def is_warm(self) -> bool:
        """Whether warm-up runs came before the first one in each trace."""
        return bool(self.options.get("warmup"))

    @cached_property
    def ran_another_program(self) -> bool:
        """Whether etscope ran a program for this folder, and it is not the one that is here now."""
        manifest, program = self._written_manifest, self.files.program
        recorded = manifest and manifest.runtime and (manifest.program or (manifest.files or {}).get(names.PROGRAM))
        return bool(recorded and program and recorded != fingerprint(program))

    @cached_property
    def has_stale_outputs(self) -> bool:
        """Whether the saved calls are etscope's own, and were made with another program or trace than these."""
        has_other_trace = not all(map(self._is_as_written, self.files.traces))
        return self._is_as_written(self.files.calls) and (has_other_trace or self.ran_another_program)

    @property
    def is_as_it_ran(self) -> bool:
        """Whether the trace and the saved outputs are known to be this very program's."""
        evidence = filter(None, [*self.files.traces, self.files.calls])
        return bool(self.runtime) and all(map(self._is_as_written, evidence)) and not self.ran_another_program

    @property
    def is_one_export(self) -> bool:
        """Whether the program and the record are known to have been made together."""
        is_exported = self._written_manifest is not None and self._written_manifest.has_own_export
        return is_exported and self._is_as_written(self.files.program) and self._is_as_written(self.files.record)

    @cached_property
    def _written_manifest(self) -> Manifest | None:
        """The manifest, even if it was written for other traces."""
        return self.manifest or (read_manifest(self.files.manifest) if self.files.manifest else None)

    def _is_as_written(self, blob: Blob | None) -> bool:
        written = self._written_manifest.files if self._written_manifest else None
        return bool(blob and written and fingerprint(blob) in written.values())

    @property
    def named_data(self) -> dict[str, memoryview]:
        return (self.program.named_data if self.program else {}) | self.external_weights.named_data

    def require_unchanged(self) -> None:
        """Call this before reading weights, payloads, graphs or tensors, which stay in their files."""
        for blob in self.files.besides_traces():
            blob.require_unchanged()

    def no_trace(self) -> FormatError:
        is_program = self.program is not None and self.program.name == self.name
        cause = "this is a program, with no trace" if is_program else "there is no trace here"
        program = hint(", and a program with {pte}")
        remedy = f"Pass an ETDump or the folder that holds one{program}; `etscope run` makes a trace."
        return FormatError(self.name, cause, remedy)

    def require_program(self, purpose: str) -> Program:
        if self.program is None:
            remedy = hint("Pass it with {pte}, or put it in the folder.", "Put it in the folder.")
            raise UsageError(self.name, f"{purpose} needs the program", remedy)
        return self.program

    def require_record(self, purpose: str) -> Record:
        if self.record is None:
            place = hint("pass the record with {etrecord}, or put it in the folder", "put the record in the folder")
            remedy = f"Export with generate_etrecord=True; {place}."
            raise UsageError(self.name, f"{purpose} needs the ETRecord", remedy)
        return self.record


def open_capture(source: Source, named: NamedFiles, settings: ReadSettings) -> Capture:
    return read_capture(choose_files(find_files(source), named), settings)


def read_capture(files: CaptureFiles, settings: ReadSettings) -> Capture:
    _log.debug("Reading %s", ", ".join(blob.name for blob in files.blobs()))
    manifest, notes = _manifest_of(files)
    if manifest:
        settings = _with_remembered(settings, manifest)
        notes += manifest.notes
    traces = [_read(blob, settings.salvage) for blob in files.traces]
    notes += [_salvage_note(trace) for trace in traces if trace.lost_blocks or trace.was_cut]
    notes += [_text_mode_note(trace) for trace in traces if trace.was_in_text_mode]
    notes += [_unknown_events_note(trace) for trace in traces if trace.unknown_events and not settings.salvage]
    notes += files.notes
    debug_buffer = files.debug_buffer
    if debug_buffer and any(trace.was_in_text_mode and trace.is_tensor().any() for trace in traces):
        # The same runner wrote the buffer, so it is probably in text mode too.
        debug_buffer = replace(debug_buffer, data=text_mode.undo(debug_buffer.data) or debug_buffer.data)
    if debug_buffer and sum(trace.is_tensor().any() for trace in traces) > 1:
        debug_buffer = None
        notes.append(
            "Several traces captured tensors, so the debug buffer's owner is unknown; pass one trace to use it."
        )
    return Capture(
        name=files.name,
        files=files,
        settings=settings,
        trace=merge(files.name, traces) if traces else None,
        process_of_block=np.repeat(np.arange(len(traces)), [len(trace.blocks.name) for trace in traces]),
        record=Record(files.record) if files.record else None,
        program=read_program(files.program) if files.program else None,
        external_weights=read_external_weights(files.data),
        debug_buffer=debug_buffer,
        bundle=Bundle(files.bundle) if files.bundle else None,
        manifest=manifest,
        notes=tuple(notes),
    )


def _manifest_of(files: CaptureFiles) -> tuple[Manifest | None, list[str]]:
    if files.manifest is None:
        return None, []
    manifest = read_manifest(files.manifest)
    if manifest.describes(files.traces):
        return manifest, []
    return None, [f"{files.manifest.name} was written for other traces, so it is not used."]


def _with_remembered(given: ReadSettings, manifest: Manifest) -> ReadSettings:
    """Fill in the settings that the caller did not give from the manifest."""
    return replace(
        given,
        ticks=given.ticks or manifest.ticks or None,
        clock_hz=manifest.clock_hz if given.clock_hz is None else given.clock_hz,
        run_methods=given.run_methods or manifest.stated_methods or None,
        phases=given.phases or manifest.stated_phases or None,
        salvage=given.salvage or manifest.salvage,
    )


def _read(blob: Blob, salvage: bool) -> Trace:
    trace = salvage_trace(blob) if salvage else read_trace(blob)
    blob.release_pages()
    return trace


def _salvage_note(trace: Trace) -> str:
    counts = f"{len(trace.blocks.name)} blocks (runs and loads) were salvaged, and {trace.lost_blocks} lost"
    if trace.was_cut:
        return f"{trace.name} is cut short: {counts}. Only timings were recovered."
    return f"{trace.name} is damaged: {counts}."


def _unknown_events_note(trace: Trace) -> str:
    return f"{trace.name} has events or values of kinds that etscope does not know, which are left out. {NEWER}"


def _text_mode_note(trace: Trace) -> str:
    return (
        f"{trace.name} was written in text mode, as ExecuTorch's runners do on Windows. "
        f"It is read without the carriage returns that this added, and nothing is lost. {text_mode.REMEDY}"
    )
