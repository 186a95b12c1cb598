"""Run a program on either runtime, and keep the result as a capture."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from etscope.capture import manifest
from etscope.capture.calls import FILE_NAME, SavedCall, write_calls
from etscope.errors import UsageError
from etscope.etdump.merge import select_blocks
from etscope.etdump.reader import read_trace
from etscope.etdump.trace import RUN_BLOCK
from etscope.etdump.writer import encode_trace
from etscope.files import atomic
from etscope.files.atomic import PathLike
from etscope.files.blob import Blob
from etscope.runtime.signature import flatten
from etscope.support import progress
from etscope.targets import machine
from etscope.targets.session import RunSettings, Session
from etscope.tensors.torch_bridge import from_torch

_OUR_TRACES = re.compile(r"trace(\d*|_tensors)\.etdp|debug\.bin")
Call = tuple[str, Any]  # A method and its inputs.


def record_runs(
    folder: Path,
    program: Blob,
    data: Blob | None,
    calls: list[Call],
    settings: RunSettings,
    options: dict[str, Any] | None = None,
) -> None:
    """Write the traces and `capture.json` into a staging folder. One run is all of `calls`, in order."""
    session = Session(program, data, settings)
    names = [name for name, _ in calls]
    for turn in progress.track(range(settings.warmup + settings.runs), "Running"):
        outputs = [session.call(name, inputs) for name, inputs in calls]
        if turn == 0:
            saved = [
                SavedCall(name, as_data(inputs), as_data(results))
                for (name, inputs), results in zip(calls, outputs, strict=True)
            ]
            write_calls(folder / FILE_NAME, saved)
    session.save_trace(folder / "trace.etdp")
    drop_warmup(folder / "trace.etdp", settings.warmup * len(calls))
    in_force = {"warmup": settings.warmup, "tensors": settings.tensors, "backend_options": session.options_in_force()}
    in_force |= {"threads": torch.get_num_threads()} if settings.runtime == "reference" else {}
    facts = manifest.Manifest(
        settings.runtime,
        machine.cpu_name(),
        machine.versions(settings.runtime),
        in_force | (options or {}),
        names * settings.runs,
    )
    if settings.tensors != "off":
        # In a new instance, so that a stateful method starts as the reference does.
        session = Session(program, data, settings, capture=names)
        for name, inputs in calls:
            session.call(name, inputs)
        session.save_trace(folder / "trace_tensors.etdp")
        facts.tensor_methods = names
    atomic.write(folder / manifest.FILE_NAME, facts.to_json())


def as_data(values: Any) -> list[Any]:
    return [from_torch(value) if isinstance(value, torch.Tensor) else value for value in flatten(values)]


def drop_warmup(path: Path, count: int) -> None:
    """Take the first runs out of a trace, and keep the loads."""
    if count:
        trace = read_trace(path.read_bytes())
        is_run = trace.blocks.name == trace.strings.index(RUN_BLOCK.encode())
        atomic.write(path, encode_trace(select_blocks(trace, ~is_run | (np.cumsum(is_run) > count))))


@contextmanager
def capture_folder(folder: PathLike) -> Iterator[Path]:
    """A staging folder whose files replace an earlier capture of ours in `folder`, and never anyone else's trace."""
    target = Path(folder)
    if (target / "trace.etdp").exists() and not (target / manifest.FILE_NAME).exists():
        raise UsageError(folder, "this folder holds a trace that etscope did not make", "Choose another folder.")
    with atomic.filling(folder) as staging:
        yield staging
        earlier = [*target.glob("trace*.etdp"), target / "debug.bin"] if (target / manifest.FILE_NAME).exists() else []
        stale = [
            path.name for path in earlier if _OUR_TRACES.fullmatch(path.name) and not (staging / path.name).exists()
        ]
    for name in stale:
        (target / name).unlink(missing_ok=True)
