"""From a model, or a program, to an Inspector in one call."""

import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from etscope.capture.calls import read_calls
from etscope.capture.finding import find_files
from etscope.capture.opening import open_capture
from etscope.errors import UsageError
from etscope.export.lowering import export_methods, find_lowering, lower
from etscope.extensions.backend_rules import OptionValues
from etscope.files import atomic
from etscope.files.atomic import PathLike
from etscope.files.blob import Source, open_blob
from etscope.inspector.inspector import Inspector
from etscope.runtime.loading import method_named
from etscope.runtime.signature import from_saved, placeholder_inputs
from etscope.support import progress
from etscope.targets.session import RunSettings
from etscope.workflows.executorch_lowering import lower_with_executorch
from etscope.workflows.running import Call, capture_folder, record_runs


def profile(
    model: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    runtime: str = "reference",
    backends: Sequence[Any] | None = None,
    backend_options: OptionValues | None = None,
    runs: int = 20,
    warmup: int = 3,
    tensors: str = "off",
    folder: PathLike | None = None,
) -> Inspector:
    """Export a model, run it with tracing, and open the capture, which is kept in `folder` if one is given.

    `backends` defaults to none on the reference runtime and to XNNPACK on ExecuTorch's. `backend_options` takes both
    compile-time and run-time options. `tensors` ("outputs" or "all") captures them in one more run, which is not timed.
    """
    backends = (
        (["xnnpack"] if runtime == "executorch" else [])
        if backends is None
        else [backends]
        if isinstance(backends, str)
        else backends
    )
    compile_options, run_options = (
        split_options(backends, backend_options or {}) if runtime == "reference" else ({}, backend_options or {})
    )
    settings = RunSettings(runtime, runs, warmup, tensors, run_options)
    target = Path(folder or tempfile.mkdtemp(prefix="etscope-"))
    try:
        with capture_folder(target) as staging:
            with progress.working("Exporting"):
                exported = export_methods(model, inputs, kwargs, dynamic_shapes)
                notes = write_model(staging, exported, runtime, backends, compile_options)
            calls = example_calls(exported, inputs if isinstance(model, Mapping) else {"forward": inputs})
            options = {"backends": [getattr(each, "name", each) for each in backends]}
            record_runs(staging, open_blob(staging / "model.pte"), None, calls, settings, options)
            if not (staging / "model.etrecord").exists():
                (target / "model.etrecord").unlink(missing_ok=True)
        inspector = Inspector.open(target)
    except BaseException:
        if folder is None:
            shutil.rmtree(target, ignore_errors=True)
        raise
    inspector._capture.notes += notes
    if folder is None:
        weakref.finalize(inspector, shutil.rmtree, target, ignore_errors=True)
    return inspector


def write_model(
    folder: Path, exported: Mapping[str, Any], runtime: str, backends: Sequence[Any], options: OptionValues
) -> list[str]:
    """Lower for a runtime; returns notes."""
    if runtime == "executorch":
        lower_with_executorch(folder, exported, backends)
        return []
    lowered = lower(exported, backends=backends, backend_options=options)
    lowered.save(folder)
    return lowered.notes


def example_calls(exported: Mapping[str, Any], given: Mapping[str, Any] | None) -> list[Call]:
    calls = []
    for name, program in exported.items():
        inputs = (given or {}).get(name)
        # A module was traced with the inputs that were given; an ExportedProgram may have been with others.
        fits = isinstance(inputs, list | tuple) and (program.example_inputs is None or not program.example_inputs[1])
        if not fits and program.example_inputs is None:
            raise UsageError(name, "there are no inputs to run it on", "Pass a tuple of them.")
        calls.append((name, inputs if fits else program.example_inputs))
    return calls


def split_options(backends: Sequence[Any], options: OptionValues) -> tuple[OptionValues, OptionValues]:
    """Into those that lowering declares, and the rest."""
    declared = {backend.name: backend.options for backend in map(find_lowering, backends)}
    halves: tuple[dict[str, Any], dict[str, Any]] = {}, {}
    for name, values in options.items():
        for key, value in values.items():
            halves[key not in declared.get(name, ())].setdefault(name, {})[key] = value
    return halves


def run_program(
    program: str,
    folder: PathLike,
    settings: RunSettings,
    *,
    etrecord: Source | None,
    data: Source | None,
    inputs: Source | None,
    methods: Sequence[str],
) -> Inspector:
    """Run a .pte file, or the one in a folder, and make a capture of it."""
    files = find_files(program)
    files.traces = []
    files.candidates = {
        role: found for role, found in files.candidates.items() if role in ("program", "record", "data")
    }
    capture = open_capture(files, etrecord=etrecord, data=data)
    parsed, notes = capture.require_program("running"), []
    default = "forward" if "forward" in parsed.methods else next(iter(parsed.methods), "forward")
    if inputs is not None:
        saved = [
            (call.method or (methods[0] if methods else default), call.inputs) for call in read_calls(inputs).values()
        ]
        calls = [
            (name, from_saved(method := method_named(parsed, name), method.inputs, values))
            for name, values in saved
            if not methods or name in methods
        ]
        if not calls:
            raise UsageError(inputs, f"it has no call of {' or '.join(methods)}", "Check --method.")
    else:
        names = methods or [name for name, method in parsed.methods.items() if method.instructions] or [default]
        calls = [(name, placeholder_inputs(method_named(parsed, name))) for name in names]
        notes.append("Every input was all ones; --inputs FILE.npz gives real ones.")
    with capture_folder(folder) as staging:
        record_runs(staging, capture.files["model.pte"], capture.files.get("model.ptd"), calls, settings)
        for name, blob in capture.files.items():
            atomic.write(staging / name, [blob.data])
        if (Path(folder) / "capture.json").exists():
            for name in {"model.etrecord", "model.ptd"} - capture.files.keys():
                (Path(folder) / name).unlink(missing_ok=True)
    inspector = Inspector.open(folder)
    inspector._capture.notes += notes
    return inspector
