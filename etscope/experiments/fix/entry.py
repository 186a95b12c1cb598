"""`etscope.fix`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from etscope.capture.writing import writing_capture
from etscope.errors import UsageError
from etscope.experiments.fix.result import Fixing, FixVerdict
from etscope.experiments.fix.session import Fixer
from etscope.experiments.programs import real_target
from etscope.export.lowering import export_methods, one_thread_at_a_time
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.files.atomic import PathLike, scratch_folder
from etscope.inspector.regression.limits import FIX_TIME_LIMIT
from etscope.lowering.recipes import Recipe
from etscope.support import progress
from etscope.support.caller import option
from etscope.support.notes import REFERENCE_TIMES, Note, NoteCode
from etscope.support.termination import unwinding_on_sigterm
from etscope.targets.capturing import RunSettings
from etscope.targets.choosing import Place
from etscope.targets.job import Target
from etscope.workflows.checking import Checker
from etscope.workflows.command_profiling import command_options, numbered_folders, with_inputs
from etscope.workflows.commands import run_command
from etscope.workflows.export_capture import diagnose_run, keep_export, traced, what_is_lacking
from etscope.workflows.exporting import Exported, export_into, plan_export
from etscope.workflows.factory import load_recipe, made_from
from etscope.workflows.failed_runs import explain_and_keep, explain_lowering, explaining_lowering
from etscope.workflows.profiling import expectations_of
from etscope.workflows.size_checks import SizeChecks

_TIMED_HERE = Note(
    "The outputs were checked on the emulator. Its times are no device's, so these are this computer's.", NoteCode.LEAD
)


def fix(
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
    time_limit: float = FIX_TIME_LIMIT,
    folder: PathLike | None = None,
    force: bool = False,
    extensions: Extensions | None = None,
) -> pd.DataFrame:
    """Rewrite a model's program so that XNNPACK takes more of it, and prove that it is right and faster.
    The other arguments are as for `profile`.

    Args:
        model: As for `profile`; or your own export command, as a list of its words.
        time_limit: The seconds after which one comparison starts no more pairs.
        folder: Where to keep a capture of the best program, which is the original if nothing was gained.

    Returns:
        A row for each rewrite that applies. `attrs` has the `verdict`, the `speedup`, and the `code` that keeps it.
    """
    place = Place(runtime=runtime, device=device, runner=runner, threads=threads, timeout=timeout)
    job = FixJob(place=place, time_limit=time_limit, folder=folder, force=force, extensions=extensions or NO_EXTENSIONS)
    if not isinstance(model, list):
        return fix_model(model, inputs, kwargs, dynamic_shapes, recipe, job).to_frame()
    if recipe or any(argument is not None for argument in (inputs, kwargs, dynamic_shapes)):
        raise UsageError("fix", "a command has its own inputs and its own recipe", "Leave those out.")
    return fix_command(model, job).to_frame()


@dataclass(frozen=True, kw_only=True)
class FixJob:
    place: Place
    time_limit: float
    folder: PathLike | None
    force: bool
    extensions: Extensions

    def start(self) -> Target:
        """Return the target. Whatever cannot work is refused now, before the long work."""
        if not self.time_limit > 0:
            raise UsageError(option("time_limit"), f"{self.time_limit} seconds are too few", "Give more than 0.")
        if self.folder is not None:
            with writing_capture(self.folder, force=self.force):
                pass
        target = real_target(self.place)
        target.require_any_job("fix")
        target.prepare()
        return target


@one_thread_at_a_time()
@unwinding_on_sigterm()
def fix_model(
    model: Any, inputs: Any, kwargs: Any, dynamic_shapes: Any, recipe: Recipe | str | None, job: FixJob
) -> Fixing:
    target, given = job.start(), made_from(model, inputs)
    plan = plan_export("executorch", None, {}, job.extensions + given.extensions, load_recipe(recipe))
    with scratch_folder() as scratch:
        checker = Checker(target, plan.extensions, scratch)
        with progress.working("Exporting"), explaining_lowering(checker, job.folder):
            programs = export_methods(given.model, given.inputs, kwargs, dynamic_shapes, keep_layouts=True)
            expectations = expectations_of(given.model, programs, given.inputs, kwargs)
            original = export_into(scratch, programs, expectations, plan)
        return _kept([_fixed(original, checker, job)], checker, job)


@unwinding_on_sigterm()
def fix_command(command: Sequence[str], job: FixJob, *, stdout: int | None = None) -> Fixing:
    """`stdout` is a descriptor to take what the command prints."""
    target = job.start()
    fixed: list[tuple[Fixing, Exported | None]] = []

    def on_program(exported: Exported) -> None:
        fixed.append(_fixed(with_inputs(exported, job.extensions)[0], checker, job))

    with scratch_folder() as scratch:
        checker = Checker(target, job.extensions, scratch)
        words = [os.fspath(word) for word in command]
        run = run_command(
            words, scratch, on_program, lambda error: explain_lowering(error, checker, job.folder), stdout
        )
        run.require_success()
        return _kept(fixed, checker, job)


def _fixed(original: Exported, checker: Checker, job: FixJob) -> tuple[Fixing, Exported | None]:
    fault = checker.check(original.files, original.expectations.examples).fault
    if fault and (error := fault.error):
        diagnosis = None if what_is_lacking(error) else diagnose_run(original, checker, error)
        raise explain_and_keep(error, original.files, job.folder, diagnosis)
    is_emulated = (job.place.device or "").partition(":")[0] == "qemu"
    here = Place(threads=job.place.threads, timeout=job.place.timeout)
    timed_on = real_target(here) if is_emulated else checker.target
    result, best = Fixer(original, checker, timed_on, job.time_limit).run()
    leads = [_TIMED_HERE] if is_emulated else [REFERENCE_TIMES] if timed_on.runtime == "reference" else []
    return replace(result, notes=[*leads, *result.notes, *original.notes]), best


def _kept(fixed: list[tuple[Fixing, Exported | None]], checker: Checker, job: FixJob) -> Fixing:
    settings = RunSettings(runs=10, warmup=1, extensions=checker.extensions)
    folders = [] if job.folder is None else numbered_folders(job.folder, len(fixed))
    for (result, best), folder in zip(fixed, folders, strict=False):
        if best is None:
            continue
        notes = [*best.notes, *([f"`etscope fix` made this program with `{result.code}`."] if result.code else [])]
        options = command_options(folder, job.folder)
        with writing_capture(folder, force=job.force) as writer:
            files, manifest = traced(replace(best, notes=notes), checker.target, settings, writer)
            keep_export(writer, files, manifest, sizes=SizeChecks(), options=options, settings=settings, folder=folder)
    return _together([result for result, _ in fixed])


def _together(results: list[Fixing]) -> Fixing:
    """Sum up the results for a command's programs, as if each ran once."""
    if len(results) == 1:
        return results[0]
    timed = [result for result in results if result.base_time and result.new_time]
    before, after = sum(result.base_time or 0 for result in timed), sum(result.new_time or 0 for result in timed)
    codes = (f"{result.code}  # Program {number}." for number, result in enumerate(results) if result.code)
    return Fixing(
        rows=[replace(row, program=number) for number, result in enumerate(results) for row in result.rows],
        verdict=min((result.verdict for result in results), key=list(FixVerdict).index),
        speedup=before / after if timed else 1.0,
        base_time=before or None,
        new_time=after or None,
        base_bytes=sum(result.base_bytes for result in results),
        new_bytes=sum(result.new_bytes for result in results),
        lowerings=sum(result.lowerings for result in results),
        code="\n".join(codes) or None,
        headline=" ".join(f"Program {number}: {result.headline}" for number, result in enumerate(results)),
        notes=[note for result in results for note in result.notes],
    )
