"""From a user's own export command to a capture of each program that it makes."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from etscope.capture.contents import manifest_in
from etscope.capture.opening import ReadSettings, read_capture
from etscope.capture.origin import revision_of
from etscope.capture.writing import remove_capture, writing_capture
from etscope.errors import EtscopeError
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.files.atomic import PathLike, scratch_folder
from etscope.inspector.attribution.profile import Profile, join
from etscope.inspector.inspector import Inspector
from etscope.inspector.opening import open_profile
from etscope.lowering.eager import EagerCall
from etscope.lowering.expectations import Expectations
from etscope.program.failures import RunError
from etscope.program.model import Program
from etscope.support.termination import unwinding_on_sigterm
from etscope.targets.capturing import CaptureError, RunSettings
from etscope.targets.choosing import Place, target_at, target_for
from etscope.targets.job import Target
from etscope.workflows.capture_folder import capture_folder
from etscope.workflows.checking import Checker
from etscope.workflows.commands import run_command
from etscope.workflows.diagnosis import ExportDiagnosis
from etscope.workflows.export_capture import diagnose_run, keep_export, traced, untraced, what_is_lacking
from etscope.workflows.exporting import Exported
from etscope.workflows.failed_runs import explain_and_keep, explain_lowering
from etscope.workflows.size_checks import SizeChecks, check_sizes
from etscope.workflows.steps import best_steps

_NUMBERED = "numbered"


@dataclass(frozen=True, kw_only=True)
class _CheckedExport:
    """A program, after the checks that need the command's own recipe. It is traced once the command has ended."""

    exported: Exported
    target: Target
    diagnosis: ExportDiagnosis | None = None
    sizes: SizeChecks = field(default_factory=SizeChecks)


def profile_command(
    command: Sequence[str],
    *,
    runtime: str | None = None,
    device: str | None = None,
    runner: PathLike | None = None,
    threads: int | None = None,
    timeout: float | None = None,
    runs: int = 20,
    warmup: int = 3,
    tensors: str = "off",
    commit: str | None = None,
    date: str | None = None,
    folder: PathLike | None = None,
    force: bool = False,
    extensions: Extensions | None = None,
) -> list[Inspector]:
    """Run your own export command as it is, and open a capture of each program that it makes.
    The other arguments are as for `profile`.

    Args:
        command: Its words, such as ["python", "export.py"].
        folder: Where to keep the capture; several go into numbered folders inside it.
    """
    place = Place(runtime=runtime, device=device, runner=runner, threads=threads, timeout=timeout)
    settings = RunSettings(
        runs=runs,
        warmup=warmup,
        tensors=tensors,
        extensions=extensions or NO_EXTENSIONS,
        revision=revision_of(commit, date),
    )
    with capture_folder(folder) as outer:
        captures = capture_command(command, outer.path, place, settings, force=force, is_named=bool(folder))
    return [outer.inspector(settings.extensions, inner) for inner in captures]


@unwinding_on_sigterm()
def capture_command(
    command: Sequence[str], folder: PathLike, place: Place, settings: RunSettings, *, force: bool, is_named: bool = True
) -> dict[Path, Profile]:
    """Return each capture by its folder. `is_named` is False for a temporary folder, which would lose a failure."""
    with writing_capture(folder, force=force):
        pass  # A folder that cannot take the capture is refused before the command runs.
    usual = target_at(place.settled(suits_executorch=True))
    usual.prepare()
    examined: list[_CheckedExport] = []
    with scratch_folder() as scratch:
        checker = Checker(usual, settings.extensions, scratch)
        run = run_command(
            [os.fspath(word) for word in command],
            scratch,
            lambda exported: examined.append(_examine(exported, place, checker)),
            lambda error: explain_lowering(error, checker, folder if is_named else None),
        )
        folders = numbered_folders(folder, len(examined))
        errors = []
        for program, inner in zip(examined, folders, strict=True):
            try:
                _capture(program, inner, folder, settings, force=force, is_named=is_named)
            except RunError as error:  # The other programs still get their captures.
                errors.append(error)
    if errors:
        raise errors[0]
    run.require_success()
    return {inner: open_profile(inner, extensions=settings.extensions) for inner in folders}


def numbered_folders(folder: PathLike, count: int) -> list[Path]:
    """Return the folders for a command's programs. Remove an earlier command's, which would pass for this one's."""
    folders = [Path(folder, str(number)) for number in range(count)] if count != 1 else [Path(folder)]
    # A user may number their own captures too.
    manifests = ((inner, manifest_in(inner)) for inner in Path(folder).glob("[0-9]*"))
    numbered = (inner for inner, manifest in manifests if manifest and _NUMBERED in manifest.options)
    for stale in {Path(folder), *numbered}.difference(folders) if count else ():
        remove_capture(stale)
    return folders


def command_options(folder: Path, outer: PathLike | None) -> dict[str, Any]:
    """Return the manifest's options for a capture in one of the `numbered_folders` of `outer`."""
    return {"backends": []} | ({} if folder == Path(outer or "") else {_NUMBERED: True})


def with_inputs(exported: Exported, extensions: Extensions) -> tuple[Exported, Program]:
    """Drop a record that does not fit, and supply inputs if the command had none."""
    try:
        capture = join(read_capture(exported.files, ReadSettings()), extensions).capture
    except EtscopeError as error:
        if exported.files.record is None:
            raise
        note = f"There is no record, so no layer can be named: {error.cause}."
        without = replace(exported, files=replace(exported.files, record=None), notes=[*exported.notes, note])
        return with_inputs(without, extensions)
    program = capture.require_program("profile")
    if exported.expectations.examples:
        return exported, program
    steps, notes = best_steps(capture, None, [])
    examples = [EagerCall(method=step.method, inputs=step.inputs) for step in steps]
    expectations = Expectations(examples=examples, problem=exported.expectations.problem)
    return replace(exported, expectations=expectations, notes=exported.notes + notes), program


def _examine(exported: Exported, place: Place, checker: Checker) -> _CheckedExport:
    exported, program = with_inputs(exported, checker.extensions)
    checker = replace(checker, target=target_for(place, program, checker.extensions))
    examined = _CheckedExport(exported=exported, target=checker.target)
    with suppress(EtscopeError):  # The command must go on. Whatever this is will show again in the trace's job.
        fault = checker.check(exported.files, exported.expectations.examples).fault
        if fault is None or fault.error is None:
            return replace(examined, sizes=check_sizes(exported, checker))
        diagnosis = None if what_is_lacking(fault.error) else diagnose_run(exported, checker, fault.error)
        return replace(examined, diagnosis=diagnosis)
    return examined


def _capture(
    examined: _CheckedExport, folder: Path, outer: PathLike, settings: RunSettings, *, force: bool, is_named: bool
) -> None:
    exported, kept_in = examined.exported, folder if is_named else None
    with writing_capture(folder, force=force) as writer:
        try:
            files, manifest = traced(exported, examined.target, settings, writer)
        except CaptureError as error:
            if not (lacking := what_is_lacking(error)):
                raise explain_and_keep(error, error.files, kept_in, examined.diagnosis) from error
            files, manifest = untraced(exported, lacking)
        options = command_options(folder, outer)
        keep_export(writer, files, manifest, sizes=examined.sizes, options=options, settings=settings, folder=folder)
