"""Run a program on either runtime, and keep the result as a capture."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from etscope import progress
from etscope import runtime as reference
from etscope.backend_rules import OptionValues
from etscope.calls import FILE_NAME, SavedCall, write_calls
from etscope.errors import UsageError
from etscope.etdump.merge import select_blocks
from etscope.etdump.reader import read_trace
from etscope.etdump.trace import RUN_BLOCK
from etscope.etdump.writer import encode_trace
from etscope.files import atomic
from etscope.files.atomic import PathLike
from etscope.files.blob import Blob
from etscope.inspector import manifest
from etscope.runtime.executorch_adapter import ExecuTorchProgram
from etscope.runtime.signature import flatten
from etscope.runtime.tracer import TENSOR_MODES, Tracer
from etscope.torch_tensors import from_torch
from etscope.workflows import machine

RUNTIMES = ("reference", "executorch")
_OUR_TRACES = re.compile(r"trace(\d*|_tensors)\.etdp|debug\.bin")
Call = tuple[str, Any]  # A method and its inputs.


@dataclass
class RunSettings:
    runtime: str = "reference"
    runs: int = 20
    warmup: int = 3
    tensors: str = "off"
    backend_options: OptionValues = field(default_factory=dict)

    def __post_init__(self) -> None:
        for flag, value, allowed in (("--runtime", self.runtime, RUNTIMES), ("--tensors", self.tensors, TENSOR_MODES)):
            if value not in allowed:
                raise UsageError(flag, f"{value} is not known", f"Choose one of {', '.join(allowed)}.")
        if self.runs < 1 or self.warmup < 0:
            raise UsageError(
                "--runs", f"{self.runs} runs after {self.warmup} for warm-up is not possible", "Give at least 1 and 0."
            )
        if self.runtime == "executorch" and self.backend_options:
            raise UsageError(
                "--option",
                "ExecuTorch's runtime takes no backend options from Python",
                "Leave them out, or use --runtime reference.",
            )


class Session:
    """One program on one runtime. Each method is loaded when it is first called, and keeps its state."""

    def __init__(
        self,
        program: Blob,
        data: Blob | None,
        settings: RunSettings,
        *,
        trace: bool = True,
        capture: list[str] | None = None,
    ) -> None:
        """`capture` lists the calls that will be made, and turns tensor capture on."""
        self._settings, self.methods = settings, dict[str, Any]()
        self._tracer = Tracer(tensors=settings.tensors if capture else "off") if trace else None
        self._program: Any
        if settings.runtime == "executorch":
            self._program = ExecuTorchProgram(program, data, trace=trace, capture_calls=capture)
        else:
            self._program = reference.load(program, data=data)

    def load(self, name: str) -> Any:
        if name not in self.methods and isinstance(self._program, ExecuTorchProgram):
            self.methods[name] = self._program.load_method(name)
        elif name not in self.methods:
            options = self._program._options_for(name, self._settings.backend_options)
            self.methods[name] = self._program.load_method(name, backend_options=options, tracer=self._tracer)
        return self.methods[name]

    def call(self, name: str, inputs: Any) -> list[Any]:
        return self.load(name).execute(inputs)

    def save_trace(self, path: Path) -> None:
        if isinstance(self._program, ExecuTorchProgram):
            self._program.save_trace(path)
        elif self._tracer:
            self._tracer.save(path)

    def options_in_force(self) -> dict[str, Any]:
        return {
            backend: values
            for method in self.methods.values()
            for backend, values in getattr(method, "backend_options", {}).items()
        }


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
