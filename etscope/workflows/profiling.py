"""From a model to an Inspector in one call."""

import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from etscope.capture.writing import writing_capture
from etscope.errors import UsageError
from etscope.export.lowering import by_method, export_methods, one_thread_at_a_time
from etscope.extensions.backend_rules import OptionValues
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.files.atomic import PathLike
from etscope.inspector.attribution.profile import join
from etscope.inspector.inspector import Inspector
from etscope.program.reader import read_program
from etscope.support import progress
from etscope.support.termination import unwinding_on_sigterm
from etscope.targets.capturing import CaptureError, RunSettings, Step, capture_runs, saved_runs
from etscope.targets.choosing import Place, target_at
from etscope.targets.job import Target
from etscope.workflows.eager import eager_file
from etscope.workflows.export_notes import layout_notes
from etscope.workflows.exporting import ExportPlan, executorch_has, export_into, has_custom_operators, plan_export
from etscope.workflows.failed_runs import explain_and_keep


@one_thread_at_a_time()
@unwinding_on_sigterm()
def profile(
    model: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    runtime: str | None = None,
    device: str | None = None,
    runner: PathLike | None = None,
    threads: int | None = None,
    timeout: float | None = None,
    backends: Sequence[Any] | None = None,
    backend_options: OptionValues | None = None,
    runs: int = 20,
    warmup: int = 3,
    tensors: str = "off",
    folder: PathLike | None = None,
    force: bool = False,
    extensions: Extensions | None = None,
) -> Inspector:
    """Export a model, run it with tracing, and open the capture.

    Calls from several threads take turns, so that none disturbs another's times.

    Args:
        model: A module, an ExportedProgram, or a dict of them by method name.
        inputs: A tuple of example inputs. ExecuTorch's exporter gets them in their own layout, such as channels-last.
            For a dict of methods, this and the next two are dicts too.
        kwargs: Keyword inputs.
        dynamic_shapes: As `torch.export.export` takes them.
        runtime: "executorch" or "reference". By default ExecuTorch's, if it is installed and the program needs no
            backend or operator that only Python has.
        device: Run there, on ExecuTorch's runtime: "qemu[:CPU]", "ssh://[USER@]HOST[:PORT]" or "adb[:SERIAL]".
        runner: Your own build of etscope's runner, or an `executor_runner`, in place of the one that etscope builds.
        threads: How many the runtime uses; by default its own choice.
        timeout: The seconds after which running is given up.
        backends: Names or `Lowering` classes to delegate to, first choice first. By default none on the reference
            runtime, and XNNPACK on ExecuTorch's.
        backend_options: Options for lowering and for running, as {backend: {option: value}}.
        runs: How many runs are timed.
        warmup: How many runs come before those, and are not kept.
        tensors: "outputs" or "all" captures them in one more run, which is not timed.
        folder: Where to keep the capture. It replaces only an earlier capture that etscope wrote.
        force: Also replace a file that etscope did not write, or that has changed since.
        extensions: Your own operators and backends.

    Raises:
        ExportError: The model cannot be exported.
        ExecutionError: The program does not run. The message names the layer, and the folder that keeps the files.
    """
    place = Place(runtime=runtime, device=device, runner=runner, threads=threads, timeout=timeout)
    settings = RunSettings(runs=runs, warmup=warmup, tensors=tensors)
    extensions = extensions or NO_EXTENSIONS

    def set_up(*, suits_executorch: bool) -> tuple[Target, ExportPlan]:
        target = target_at(place.settled(suits_executorch=suits_executorch))
        plan = plan_export(target.runtime, backends, backend_options or {}, extensions)
        target.check_options(plan.running_options)
        return target, plan

    target, plan = set_up(suits_executorch=executorch_has(backends) and not backend_options)
    with ExitStack() as temporary:
        destination = folder or tempfile.mkdtemp(prefix="etscope-")
        if not folder:
            temporary.callback(shutil.rmtree, destination, ignore_errors=True)
        with writing_capture(destination, force=force) as writer:
            target.prepare()
            with progress.working("Exporting"):
                export = partial(export_methods, model, inputs, kwargs, dynamic_shapes)
                exported = export(keep_layouts=plan.keeps_layouts)
                if has_custom_operators(exported) and place.settled(suits_executorch=False).runtime != plan.runtime:
                    target, plan = set_up(suits_executorch=False)
                    exported = export(keep_layouts=plan.keeps_layouts)
                files, notes = export_into(writer.scratch, exported, plan)
            settings = replace(settings, backend_options=plan.running_options, extensions=plan.extensions)
            steps = _example_steps(exported, by_method(model, inputs), by_method(model, kwargs))
            try:
                files, manifest = capture_runs(target, files, steps, settings, writer.scratch)
            except CaptureError as error:
                raise explain_and_keep(error, error.files, folder) from error
            assert files.program is not None
            program = read_program(files.program)
            with progress.working("Running the model in PyTorch"):
                saved_steps = steps * saved_runs(program, steps, settings)
                eager, eager_notes = eager_file(by_method(model, model), exported, saved_steps, program)
            notes += layout_notes(steps, program, plan.runtime) + eager_notes
            manifest = replace(manifest, options=manifest.options | {"backends": plan.backend_names}, notes=notes)
            writer.commit(replace(files, eager=eager), manifest, check=partial(join, extensions=plan.extensions))
        inspector = Inspector.open(destination, extensions=plan.extensions)
        weakref.finalize(inspector, temporary.pop_all().close)
    return inspector


def _example_steps(exported: Mapping[str, Any], inputs: Mapping[str, Any], kwargs: Mapping[str, Any]) -> list[Step]:
    """On the inputs that were given, which an ExportedProgram need not have been traced with; or else on its own."""
    steps = []
    for name, program in exported.items():
        given, keywords = inputs.get(name), dict(kwargs.get(name) or {})
        if given is not None or keywords:
            steps.append(Step(name, _in_exported_order(name, program, given, keywords)))
        elif program.example_inputs is not None:
            steps.append(Step(name, program.example_inputs))
        else:
            raise UsageError(name, "there are no inputs to run it on", "Pass a tuple of them.")
    return steps


def _in_exported_order(method: str, program: Any, given: Any, keywords: dict[str, Any]) -> tuple[Any, ...]:
    if isinstance(given, Mapping):  # As a tokenizer returns them.
        given, keywords = None, {**given, **keywords}
    if not isinstance(given, list | tuple):
        given = () if given is None else (given,)
    if not keywords:
        return tuple(given)
    structure = program.call_spec.in_spec
    _, exported_keywords = structure.unflatten(range(structure.num_leaves))
    if keywords.keys() != exported_keywords.keys():
        taken = f"the keyword inputs {', '.join(exported_keywords)}" if exported_keywords else "no keyword inputs"
        cause = f"it was exported with {taken}, and is given {', '.join(keywords)}"
        raise UsageError(method, cause, "Pass the inputs as they were passed to torch.export.")
    return (*given, *(keywords[name] for name in exported_keywords))
