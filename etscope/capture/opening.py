"""A capture, opened: its traces as one, and whichever of the other files it has."""

from dataclasses import dataclass, field

import numpy as np

from etscope.capture.finding import CaptureFiles, find_files
from etscope.capture.manifest import Manifest, read_manifest
from etscope.errors import FormatError, UsageError
from etscope.etdump.merge import merge
from etscope.etdump.reader import read_trace
from etscope.etdump.salvage import salvage_trace
from etscope.etdump.trace import Trace
from etscope.etrecord.record import Record
from etscope.files.blob import Blob, Source
from etscope.files.kinds import is_lfs_pointer, recognise, wrong_kind
from etscope.program.bundle import Bundle
from etscope.program.model import Program
from etscope.program.reader import read_external_data, read_program


@dataclass
class Capture:
    name: str
    trace: Trace | None
    process_of_block: np.ndarray  # Which trace file each block came from.
    record: Record | None = None
    program: Program | None = None
    external_data: dict[str, memoryview] = field(default_factory=dict)
    debug_buffer: Blob | None = None
    bundle: Bundle | None = None
    manifest: Manifest | None = None
    ticks: str = "ns"  # What its kind of file suggests that the clock counts.
    notes: list[str] = field(default_factory=list)
    files: dict[str, Blob] = field(default_factory=dict)  # Under the names that `Inspector.save` gives them.

    def require_trace(self) -> Trace:
        if self.trace is None:
            cause = (
                "this is a program, with no trace"
                if self.program and self.program.name == self.name
                else "there is no trace here"
            )
            remedy = (
                "Pass an ETDump or the folder that holds one, and a program with --pte; `etscope run` makes a trace."
            )
            raise FormatError(self.name, cause, remedy)
        return self.trace

    def require_program(self, purpose: str) -> Program:
        if self.program is None:
            raise UsageError(self.name, f"{purpose} needs the program", "Pass it with --pte, or put it in the folder.")
        return self.program

    def require_record(self, purpose: str) -> Record:
        if self.record is None:
            remedy = "Export with generate_etrecord=True; pass the record with --etrecord, or put it in the folder."
            raise UsageError(self.name, f"{purpose} needs the ETRecord", remedy)
        return self.record

    @property
    def named_data(self) -> dict[str, memoryview]:
        return (self.program.named_data if self.program else {}) | self.external_data


def open_capture(
    source: Source | CaptureFiles,
    *,
    etrecord: Source | None = None,
    pte: Source | None = None,
    data: Source | None = None,
    bundle: Source | None = None,
    debug_buffer: Source | None = None,
    salvage: bool = False,
) -> Capture:
    found = source if isinstance(source, CaptureFiles) else find_files(source)
    if "trace" in found.unreadable:
        raise found.unreadable["trace"]
    traces = [salvage_trace(blob) if salvage else read_trace(blob) for blob in found.traces]
    for trace_file in found.traces:
        trace_file.release_pages()
    capture = Capture(
        found.name,
        merge(found.name, traces) if traces else None,
        np.repeat(np.arange(len(traces)), [len(trace.blocks.name) for trace in traces]),
        ticks="cycles" if found.from_console_log else "ns",
        notes=[_salvage_note(trace) for trace in traces if trace.lost_blocks or trace.was_cut],
    )
    if named := found.only("bundle", bundle):
        capture.bundle = Bundle(named)
    files = {
        "model.etrecord": found.only("record", etrecord),
        "model.pte": found.only("program", pte),
        "model.ptd": found.only("data", data),
        "debug.bin": found.only("debug buffer", debug_buffer),
        "capture.json": found.only("manifest"),
        "calls.npz": found.only("calls"),
    }
    if capture.bundle and pte is None:
        files["model.pte"] = capture.bundle._program
    if blob := files["model.etrecord"]:
        capture.record = Record(blob)
    if blob := files["model.pte"]:
        capture.program = read_program(blob)
    if blob := files["model.ptd"]:
        capture.external_data = read_external_data(blob)
    if blob := files["capture.json"]:
        capture.manifest = read_manifest(blob)
    capture.debug_buffer = blob = files["debug.bin"]
    if blob and debug_buffer is not None and ((kind := recognise(blob)) or is_lfs_pointer(blob)):
        raise wrong_kind(blob, kind, "a debug buffer")
    if capture.debug_buffer and sum(trace.is_tensor().any() for trace in traces) > 1:
        capture.debug_buffer = None
        capture.notes.append(
            "Several traces captured tensors, so the debug buffer's owner is unknown; pass one trace to use it."
        )
    capture.files = {name: blob for name, blob in files.items() if blob}
    capture.files |= {f"trace{index or ''}.etdp": blob for index, blob in enumerate(found.traces)}
    return capture


def _salvage_note(trace: Trace) -> str:
    counts = f"{len(trace.blocks.name)} blocks (runs and loads) were salvaged, and {trace.lost_blocks} lost"
    return (
        f"{trace.name} is {'cut short' if trace.was_cut else 'damaged'}: {counts}."
        + " Only timings were recovered." * trace.was_cut
    )
