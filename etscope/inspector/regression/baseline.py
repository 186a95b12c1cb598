"""A Sample as a small JSON file with a line per layer, fit for a repository."""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict, astuple, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from etscope.backends.events import HOST_CLOCK
from etscope.capture.origin import CaptureOrigin, Revision
from etscope.errors import EtscopeError, FormatError
from etscope.files.atomic import PathLike
from etscope.files.blob import Blob, open_blob
from etscope.files.destination import Destination
from etscope.files.text import decode_text, read_versioned_json
from etscope.inspector.regression.costs import ProgramCosts
from etscope.inspector.regression.sample import TIME_FIELDS, TOTAL_FIELDS, SideSample, Track, TrackKey, TrackLayer
from etscope.inspector.regression.sampling import COARSEST_STEP

FORMAT = "etscope-baseline"
VERSION = 3
_LAYER_FIELDS = tuple(field.name for field in fields(TrackLayer))
_COLUMNS = (*_LAYER_FIELDS, "resolution", *TIME_FIELDS)
_HEAD_BYTES = 200  # The format's name is the file's first entry.
_REMEDY = "Save it again with `etscope baseline save`, or restore it from version control."

# Significant digits, few enough to keep the file small. Cycle counts can be exact, so they keep all of theirs.
_TIME_DIGITS = 5
_CYCLE_DIGITS = 12
_RESOLUTION_DIGITS = 3
_ERROR_DIGITS = 2


def baseline_destination(path: PathLike, captures: object, *, force: bool) -> Destination:
    """Baselines are kept in version control, so one may have been written in another checkout."""
    return Destination(path, "a baseline", suffixes=[".json"], force=force, inputs=captures, recognises=_opens)


def _opens(path: Path) -> bool:
    try:
        read_baseline(open_blob(path))
    except EtscopeError:
        return False
    return True


def write_baseline(destination: Destination, sample: SideSample, commit: str | None, date: str | None) -> None:
    """The baseline takes its capture's commit, unless another is given or the capture names none."""
    head = {
        "format": FORMAT,
        "version": VERSION,
        "runtime": sample.runtime,
        "cpu": sample.cpu,
        "captures_tensors": sample.captures_tensors,
        **asdict(sample.origin.revision.restated(commit, date)),
        "device": sample.origin.device,
        "is_emulated": sample.origin.is_emulated,
        "threads": sample.origin.threads,
        "input_shapes": sample.origin.input_shapes,
        "program_size": sample.costs.file_bytes,
        "planned_memory": sample.costs.planned_bytes,
        "load_times": {method: _rounded(loads, _TIME_DIGITS) for method, loads in sample.costs.loads.items()},
        "load_unit": sample.costs.load_unit,
        "total_columns": TOTAL_FIELDS,
        "columns": _COLUMNS,
    }
    tracks = [_track_text(key, track) for key, track in sample.tracks.items()]
    destination.write(_object_with_lines(head, "tracks", tracks) + "\n")


def _track_text(key: TrackKey, track: Track) -> str:
    digits = _CYCLE_DIGITS if track.counts_cycles else _TIME_DIGITS
    head = {
        "method": key.method,
        "clock": key.clock,
        "unit": track.unit,
        "counts_cycles": track.counts_cycles,
        "runs": track.runs.tolist(),
        "total": [_rounded(process, digits) for process in track.total],
    }
    if key.phase:
        head |= {"phase": key.phase, "tokens": track.tokens}
    lines = []
    for layer, resolution, times in zip(track.layers, track.resolution, track.times.T, strict=True):
        row = [*astuple(_without_folders(layer)), *_rounded([resolution], _RESOLUTION_DIGITS)]
        for name, by_process in zip(TIME_FIELDS, times, strict=True):
            row.append(_rounded(by_process, _ERROR_DIGITS if name.endswith("_error") else digits))
        lines.append(_compact(row))
    return _object_with_lines(head, "layers", lines)


def _without_folders(layer: TrackLayer) -> TrackLayer:
    """The folders of a source file belong to the computer that exported the model."""
    return replace(layer, source=re.split(r"[/\\]", layer.source)[-1]) if layer.source else layer


def _object_with_lines(head: dict[str, Any], name: str, lines: list[str]) -> str:
    """Return `head` as JSON, with a last entry that is a list with one item on each line."""
    items = ",\n".join(lines)
    return _compact(head).removesuffix("}") + f',"{name}":[\n{items}\n]}}'


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _rounded(values: Iterable[float], digits: int) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values]


def is_baseline(blob: Blob) -> bool:
    """Any JSON, or a file with merge markers in front, is taken for one, so that its faults get a fitting message."""
    return names_the_format(blob) or bool(re.match(r'\s*\{\s*"', decode_text(blob.data[:_HEAD_BYTES])))


def names_the_format(blob: Blob) -> bool:
    return FORMAT in decode_text(blob.data[:_HEAD_BYTES])


def read_baseline(blob: Blob) -> SideSample:
    document = read_versioned_json(blob, FORMAT, VERSION, _REMEDY)
    try:
        sample = _read_sample(blob.name, document)
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise FormatError(blob.name, f"this baseline is damaged ({type(error).__name__}: {error})", _REMEDY) from None
    if _clock_stood_still(sample):
        raise FormatError(blob.name, "this baseline was saved from a clock that stands still", _REMEDY)
    return sample


def _clock_stood_still(sample: SideSample) -> bool:
    """Old baselines may hold such times. A method with no instructions may take no time on a sound clock."""
    on_host = [track for key, track in sample.tracks.items() if key.clock == HOST_CLOCK]
    working = filter(_has_instructions, on_host)
    return any(track.quickest_run == 0 for track in working) or all(track.slowest_run == 0 for track in on_host)


def _has_instructions(track: Track) -> bool:
    return any(layer.instruction is not None for layer in track.layers)


def _read_sample(name: str, document: dict[str, Any]) -> SideSample:
    tracks = {
        TrackKey(str(entry["method"]), str(entry["clock"]), _text(entry.get("phase"))): _read_track(entry)
        for entry in document["tracks"]
    }
    if not tracks:
        raise ValueError("it has no methods")
    if document["version"] == 1:  # It gives a cycle count that repeats as its own step, which would hide a change.
        tracks |= {
            key: replace(track, resolution=np.full_like(track.resolution, track.resolution.min() / COARSEST_STEP))
            for key, track in tracks.items()
            if track.counts_cycles
        }
    return SideSample(
        name=name,
        runtime=_text(document["runtime"]),
        cpu=_text(document["cpu"]),
        captures_tensors=_flag(document, "captures_tensors"),
        tracks=_without_constant_methods(tracks),
        is_baseline=True,
        origin=_read_origin(document),
        costs=_read_costs(document),
    )


def _read_origin(document: dict[str, Any]) -> CaptureOrigin:
    """A file of version 2 has no origin and no costs."""
    return CaptureOrigin(
        revision=Revision(
            commit=str(document.get("commit") or ""),
            date=str(document.get("date") or ""),
            commit_number=_whole(document.get("commit_number")),
        ),
        device=str(document.get("device") or ""),
        is_emulated="is_emulated" in document and _flag(document, "is_emulated"),
        threads=_whole(document.get("threads")),
        input_shapes={method: str(shapes) for method, shapes in dict(document.get("input_shapes", {})).items()},
    )


def _read_costs(document: dict[str, Any]) -> ProgramCosts:
    return ProgramCosts(
        file_bytes=_whole(document.get("program_size")),
        planned_bytes={method: int(size) for method, size in dict(document.get("planned_memory", {})).items()},
        loads={method: list(map(float, loads)) for method, loads in dict(document.get("load_times", {})).items()},
        load_unit=str(document.get("load_unit", "ms")),
    )


def _without_constant_methods(tracks: dict[TrackKey, Track]) -> dict[TrackKey, Track]:
    """Drop the methods with no instructions, which old baselines hold. Keep them if the runtime timed none at all."""
    working = {key.method for key, track in tracks.items() if _has_instructions(track)}
    return {key: track for key, track in tracks.items() if key.method in working or not working}


def _read_track(entry: dict[str, Any]) -> Track:
    rows = entry["layers"]
    step_column = _COLUMNS.index("resolution")
    runs = np.array(entry["runs"], np.int64).reshape(-1)
    total = np.array(entry["total"], float).reshape(len(runs), len(TOTAL_FIELDS))
    resolution = np.array([row[step_column] for row in rows], float).reshape(len(rows))
    times = np.array([row[step_column + 1 :] for row in rows], float).reshape(len(rows), len(TIME_FIELDS), len(runs))
    is_finite = all(np.isfinite(numbers).all() for numbers in (total, resolution, times))
    if not rows or not is_finite or runs.min() < 1 or resolution.min() <= 0:
        raise ValueError("a number is missing or out of range")
    return Track(
        unit=str(entry["unit"]),
        counts_cycles=_flag(entry, "counts_cycles"),
        layers=[_read_layer(row) for row in rows],
        resolution=resolution,
        runs=runs,
        total=total,
        times=times.T,
        tokens=None if entry.get("tokens") is None else float(entry["tokens"]),
    )


def _read_layer(row: list[Any]) -> TrackLayer:
    instruction, name, kind, backend, op, module, source, role, fused = row[: len(_LAYER_FIELDS)]
    return TrackLayer(
        instruction=_whole(instruction),
        name=str(name),
        kind=str(kind),
        backend=_text(backend),
        op=_text(op),
        module=_text(module),
        source=_text(source),
        role=_text(role),
        fused=_text(fused),
    )


def _whole(value: Any) -> int | None:
    return None if value is None else int(np.int64(value))  # Raises if no table could hold it.


def _text(value: Any) -> str | None:
    return None if value is None else str(value)


def _flag(entry: dict[str, Any], name: str) -> bool:
    if entry[name] not in (True, False):  # The text "false" would count as true.
        raise ValueError(f"{name} is neither true nor false")
    return bool(entry[name])
