"""From a model to an Inspector in one call."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from etscope.capture.finding import CaptureFiles
from etscope.capture.manifest import Manifest
from etscope.capture.origin import revision_of
from etscope.capture.writing import CaptureWriter, writing_capture
from etscope.errors import UsageError
from etscope.export.lowering import by_method, export_methods, one_thread_at_a_time
from etscope.extensions.backend_rules import OptionValues
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.files.atomic import PathLike
from etscope.inspector.inspector import Inspector
from etscope.lowering.eager import EagerCall
from etscope.lowering.expectations import Expectations, expect
from etscope.lowering.programs import Programs
from etscope.lowering.recipes import Recipe
from etscope.runtime.signature import flatten
from etscope.support import progress
from etscope.support.termination import unwinding_on_sigterm
from etscope.targets.capturing import CaptureError, RunSettings
from etscope.targets.choosing import Place, target_at
from etscope.targets.job import Target
from etscope.workflows.capture_folder import capture_folder
from etscope.workflows.checking import Checker
from etscope.workflows.export_capture import diagnose_run, keep_export, traced, untraced, what_is_lacking
from etscope.workflows.exporting import (
    Exported,
    ExportPlan,
    executorch_has,
    export_into,
    has_custom_operators,
    plan_export,
)
from etscope.workflows.factory import load_recipe, made_from
from etscope.workflows.failed_runs import explain_and_keep, explaining_lowering
from etscope.workflows.size_checks import SizeChecks, check_sizes


@one_thread_at_a_time()
@unwinding_on_sigterm()
def profile(
    model: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    recipe: Recipe | str | None = None,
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
    commit: str | None = None,
    date: str | None = None,
    folder: PathLike | None = None,
    force: bool = False,
    extensions: Extensions | None = None,
) -> Inspector:
    """Export a model, run it with tracing, and open the capture.

    Calls from several threads take turns, so that none disturbs another's times.

    Args:
        model: A module, an ExportedProgram, or a dict of them by method name; or "MODULE.py:FACTORY".
        inputs: A tuple of example inputs. ExecuTorch's exporter gets them in their own layout, such as channels-last.
            For a dict of methods, this and the next two are dicts too.
        kwargs: Keyword inputs.
        dynamic_shapes: As `torch.export.export` takes them.
        recipe: Your own lowering, in place of `backends`: a function, or "FILE.py:FUNCTION", from
            {method: ExportedProgram} to ExecuTorch's program manager.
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
        commit: Its place in a history; by default git's HEAD.
        date: By default that commit's.
        folder: Where to keep the capture. It replaces only an earlier capture that etscope wrote.
        force: Also replace a file that etscope did not write, or that has changed since.
        extensions: Your own operators and backends.

    Raises:
        ExportError: The model cannot be exported. The message names the layer, and remedies that were tried.
        ExecutionError: The program does not run. The message names the layer, and the folder that keeps the files.
    """
    place = Place(runtime=runtime, device=device, runner=runner, threads=threads, timeout=timeout)
    settings = RunSettings(runs=runs, warmup=warmup, tensors=tensors, revision=revision_of(commit, date))
    given = made_from(model, inputs)
    model, inputs, extensions = given.model, given.inputs, (extensions or NO_EXTENSIONS) + given.extensions
    own_recipe = load_recipe(recipe)

    def set_up(*, suits_executorch: bool) -> tuple[Target, ExportPlan]:
        target = target_at(place.settled(suits_executorch=suits_executorch))
        plan = plan_export(target.runtime, backends, backend_options or {}, extensions, own_recipe)
        target.check_options(plan.running_options)
        return target, plan

    target, plan = set_up(suits_executorch=executorch_has(backends) and not backend_options)
    with capture_folder(folder) as kept, writing_capture(kept.path, force=force) as writer:
        target.prepare()
        with progress.working("Exporting"):
            export = partial(export_methods, model, inputs, kwargs, dynamic_shapes)
            programs = export(keep_layouts=plan.uses_executorch)
            needs_python = not own_recipe and has_custom_operators(programs)
            if needs_python and place.settled(suits_executorch=False).runtime != plan.runtime:
                target, plan = set_up(suits_executorch=False)
                programs = export(keep_layouts=plan.uses_executorch)
            checker = Checker(target, plan.extensions, writer.scratch)
            expectations = expectations_of(model, programs, inputs, kwargs)
            with explaining_lowering(checker, folder):
                exported = export_into(writer.scratch, programs, expectations, plan)
        settings = replace(settings, backend_options=plan.running_options, extensions=plan.extensions)
        files, manifest, sizes = _run(exported, checker, settings, writer, folder, is_users=own_recipe is not None)
        options = {"backends": plan.backend_names}
        keep_export(writer, files, manifest, sizes=sizes, options=options, settings=settings, folder=kept.path)
    return kept.inspector(plan.extensions)


def _run(
    exported: Exported,
    checker: Checker,
    settings: RunSettings,
    writer: CaptureWriter,
    folder: PathLike | None,
    *,
    is_users: bool,
) -> tuple[CaptureFiles, Manifest, SizeChecks]:
    """Trace the program, unless a user's recipe made it for a backend that only their device has."""
    try:
        files, manifest = traced(exported, checker.target, settings, writer)
    except CaptureError as error:
        if is_users and (lacking := what_is_lacking(error)):
            return *untraced(exported, lacking), SizeChecks()
        raise explain_and_keep(error, error.files, folder, diagnose_run(exported, checker, error)) from error
    return files, manifest, check_sizes(exported, checker)


def expectations_of(model: Any, programs: Programs, inputs: Any, kwargs: Any) -> Expectations:
    """Make the expectations for the given inputs, which need not be the traced ones, or else for the examples."""
    examples = []
    for name, program in programs.items():
        given, keywords = by_method(model, inputs).get(name), dict(by_method(model, kwargs).get(name) or {})
        if given is not None or keywords:
            given = _in_exported_order(name, program, given, keywords)
        elif (given := program.example_inputs) is None:
            raise UsageError(name, "there are no inputs to run it on", "Pass a tuple of them.")
        examples.append(EagerCall(method=name, inputs=flatten(given)))
    return expect(by_method(model, model), programs, examples)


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
