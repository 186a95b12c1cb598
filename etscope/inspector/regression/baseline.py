"""A Sample as a small JSON file with a line per layer, fit for a repository."""

import json
import re
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from etscope.errors import FormatError
from etscope.files.blob import Blob
from etscope.files.text import decode_text, read_versioned_json
from etscope.inspector.regression.sample import LAYER_FIELDS, TIME_FIELDS, TOTAL_FIELDS, Layer, Sample, Track

FORMAT, VERSION = "etscope-baseline", 1
_REMEDY = "Save it again with `etscope baseline save`, or restore it from version control."


def is_baseline(blob: Blob) -> bool:
    """Any JSON, or a file with merge markers in front, is taken for one, so that its faults get a fitting message."""
    head = decode_text(blob.data[:200])
    return FORMAT in head or bool(re.match(r'\s*\{\s*"', head))


def baseline_text(sample: Sample) -> str:
    def line(value: Any) -> str:
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)

    tracks = []
    for (method, clock), track in sample.tracks.items():
        digits = 12 if track.counts_cycles else 5
        facts = {
            "method": method,
            "clock": clock,
            "unit": track.unit,
            "counts_cycles": track.counts_cycles,
            "runs": track.runs.tolist(),
            "total": [_rounded(row, digits) for row in track.total],
        }
        rows = [
            line(
                [
                    *astuple(replace(layer, source=layer.source and re.split(r"[/\\]", layer.source)[-1])),
                    *_rounded([step], 3),
                    *(
                        _rounded(each, 2 if name.endswith("error") else digits)
                        for name, each in zip(TIME_FIELDS, times, strict=True)
                    ),
                ]
            )
            for layer, step, times in zip(track.layers, track.resolution, track.times.T, strict=True)
        ]
        tracks.append(line(facts)[:-1] + ',"layers":[\n' + ",\n".join(rows) + "\n]}")
    head = {
        "format": FORMAT,
        "version": VERSION,
        "runtime": sample.runtime,
        "cpu": sample.cpu,
        "captures_tensors": sample.captures_tensors,
    }
    return (
        line(head | {"total_columns": TOTAL_FIELDS, "columns": [*LAYER_FIELDS, "resolution", *TIME_FIELDS]})[:-1]
        + ',"tracks":[\n'
        + ",\n".join(tracks)
        + "\n]}\n"
    )


def _rounded(values: Any, digits: int) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values]


def read_baseline(blob: Blob) -> Sample:
    document = read_versioned_json(blob, FORMAT, VERSION, _REMEDY)
    try:
        sample = Sample(
            blob.name, _text(document["runtime"]), _text(document["cpu"]), bool(document["captures_tensors"])
        )
        sample.tracks = {(str(each["method"]), str(each["clock"])): _track(each) for each in document["tracks"]}
        if not sample.tracks:
            raise ValueError("it has no methods")
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise FormatError(blob.name, f"this baseline is damaged ({type(error).__name__}: {error})", _REMEDY) from None
    return sample


def _text(value: Any) -> str | None:
    return None if value is None else str(value)


def _track(entry: dict[str, Any]) -> Track:
    rows, count = entry["layers"], len(LAYER_FIELDS)
    layers = [
        Layer(None if row[0] is None else int(np.int64(row[0])), str(row[1]), str(row[2]), *map(_text, row[3:count]))
        for row in rows
    ]
    runs = np.array(entry["runs"], np.int64).reshape(-1)
    total = np.array(entry["total"], float).reshape(len(runs), len(TOTAL_FIELDS))
    resolution = np.array([row[count] for row in rows], float).reshape(len(rows))
    times = np.array([row[count + 1 :] for row in rows], float).reshape(len(rows), len(TIME_FIELDS), len(runs)).T
    if (
        not rows
        or runs.min() < 1
        or resolution.min() <= 0
        or not all(np.isfinite(each).all() for each in (total, resolution, times))
    ):
        raise ValueError("a number is missing or out of range")
    return Track(str(entry["unit"]), bool(entry["counts_cycles"]), layers, resolution, runs, total, times)
