"""One process of `etscope bench`: `python -m etscope.workflows.bench_process JOB`, with JSON in and out."""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from etscope.capture.calls import read_calls
from etscope.errors import EtscopeError
from etscope.files.blob import open_blob
from etscope.inspector.numerics.metrics import snr_db
from etscope.program.lifetimes import lifetimes
from etscope.program.reader import read_program
from etscope.runtime.signature import flatten, from_saved
from etscope.targets.session import RunSettings, Session
from etscope.workflows.running import drop_warmup


def measure(folder: Path, calls_path: str, trace_name: str, settings: RunSettings) -> dict[str, Any]:
    blob, saved = open_blob(folder / "model.pte"), list(read_calls(calls_path).values())
    methods = read_program(blob).methods
    calls = [
        (str(call.method), from_saved(method := methods[str(call.method)], method.inputs, call.inputs))
        for call in saved
    ]

    def timed(session: Session) -> tuple[float, list[list[Any]]]:
        start = time.perf_counter()
        outputs = [session.call(name, inputs) for name, inputs in calls]
        return (time.perf_counter() - start) * 1e3, outputs

    plain, traced = Session(blob, None, settings, trace=False), Session(blob, None, settings)
    start = time.perf_counter()
    for name, _ in calls:
        plain.load(name)
    load = (time.perf_counter() - start) * 1e3
    first, outputs = timed(plain)
    turns = [(timed(plain)[0], timed(traced)[0]) for _ in range(1 + settings.warmup + settings.runs)][-settings.runs :]
    if not any(life.is_state for method in methods.values() for life in lifetimes(method).values()):
        outputs += timed(plain)[1]  # Specialised code must agree too; a stateful model has moved on.
    traced.save_trace(folder / trace_name)
    drop_warmup(folder / trace_name, (1 + settings.warmup) * len(calls))
    pairs = [
        pair
        for results, call in zip(outputs, saved * 2, strict=False)
        for pair in zip(results[::-1], flatten(call.outputs)[::-1], strict=False)
    ]
    steady, with_trace = map(statistics.median, zip(*turns, strict=True))
    agreement = min((snr_db(actual, expected) for actual, expected in pairs), default=None)
    return {
        "load": load,
        "first": first,
        "steady": steady,
        "traced": with_trace,
        "snr_db": agreement,
        "backend_options": plain.options_in_force(),
    }


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    try:
        print(json.dumps(measure(Path(job["folder"]), job["calls"], job["trace"], RunSettings(**job["settings"]))))
    except EtscopeError as error:
        print(json.dumps({"error": error.args}))
