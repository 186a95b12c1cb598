"""`etscope.bisect`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from etscope.errors import UsageError
from etscope.experiments.bisect.boundaries import check_at_boundaries
from etscope.experiments.bisect.probing import Prober
from etscope.experiments.bisect.reproducer import PAGE, ReproducerFiles, reproducer_files, write_reproducer
from etscope.experiments.bisect.result import Bisection
from etscope.experiments.bisect.session import search_program
from etscope.experiments.programs import open_program, real_target
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.files.atomic import PathLike, scratch_folder
from etscope.files.blob import Source, Sources
from etscope.inspector.attribution.failures import name_layers
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.numerics.result import NumericsVerdict
from etscope.program.failures import RunError
from etscope.support.caller import hint
from etscope.support.wording import listed
from etscope.targets.capturing import Step
from etscope.targets.choosing import Place
from etscope.targets.job import Target
from etscope.workflows.steps import best_steps, uncalled_methods

_ONLY_KERNELS = (
    "This compares the target with the same program on torch's kernels; `numerics` checks the export itself."
)


def bisect(
    capture: Source,
    *,
    inputs: Any = None,
    method: str | None = None,
    runtime: str | None = None,
    device: str | None = None,
    runner: PathLike | None = None,
    threads: int | None = None,
    timeout: float | None = None,
    etrecord: Source | None = None,
    data: Sources | None = None,
    folder: PathLike | None = None,
    force: bool = False,
    extensions: Extensions | None = None,
) -> pd.DataFrame:
    """Find the kernel that a target computes wrongly, by running parts of the program there.

    Args:
        capture: A program, a bundle, or a folder with one. It needs no trace.
        inputs: As `Inspector.numerics` takes them. By default the folder's or the bundle's, or else the record's.
        method: Only this method's calls.
        runtime: By default "executorch", on this computer unless there is a device.
        device: Run there: "qemu[:CPU]", "ssh://[USER@]HOST[:PORT]" or "adb[:SERIAL]".
        runner: Your own build of etscope's runner, or an `executor_runner`.
        threads: How many the runtime uses.
        timeout: The seconds after which a job is given up.
        etrecord: The record, for the names of layers.
        data: The external weights: a .ptd file, or a list of them.
        folder: Where to write `repro.bpte` and its page, if a fault is found.
        force: Also replace a file that etscope did not write, or that has changed since.
        extensions: Your own operators and backends, for the reference.

    Returns:
        A row for each probe. `attrs` has the `verdict`, `first_divergence`, all the `faults`, and `probes`.
    """
    place = Place(runtime=runtime, device=device, runner=runner, threads=threads, timeout=timeout)
    profile = open_program(capture, etrecord=etrecord, data=data, extensions=extensions or NO_EXTENSIONS)
    return run_bisection(profile, place, inputs=inputs, method=method, folder=folder, force=force).to_frame()


def run_bisection(
    profile: Profile, place: Place, *, inputs: Any, method: str | None, folder: PathLike | None, force: bool = False
) -> Bisection:
    capture = profile.capture
    made_on = capture.manifest.device.name if capture.manifest and capture.manifest.device else ""
    if made_on and not place.has_runner and place.runtime is None:  # A file must not choose a host to connect to.
        remedy = hint("Name that device with {device}, or pass {runtime=executorch} to try this computer.")
        raise UsageError(capture.name, f"it was made on {made_on}, whose kernels are not this computer's", remedy)
    target = real_target(place)
    files = None if folder is None else reproducer_files(Path(folder), [capture.files.blobs(), inputs], force=force)
    target.prepare()
    calls, notes = best_steps(capture, inputs, [method] if method else [])
    if made_on and not place.has_runner:
        notes.append(f"The capture was made on {made_on}, and this ran elsewhere.")
    with scratch_folder() as scratch, torch.no_grad():
        try:
            result = _search(profile, calls, target, place, files, scratch)
        except RunError as error:
            raise name_layers(error, capture.files) from error
    if result.first_divergence and capture.record is None:
        notes.append(f"With the ETRecord{hint(' ({etrecord})')}, this names the layer and its source line.")
    unrun = [] if method else uncalled_methods(capture.require_program("bisect"), calls)
    if unrun:
        notes.insert(0, f"No inputs are for {listed(unrun)}. Give some{hint(', or name one method with {method}')}.")
    verdict = NumericsVerdict.INCOMPLETE if unrun and result.verdict is NumericsVerdict.MATCH else result.verdict
    return replace(result, verdict=verdict, notes=[*result.notes, *notes], target=target.description)


def _search(
    profile: Profile, calls: list[Step], target: Target, place: Place, files: ReproducerFiles | None, scratch: Path
) -> Bisection:
    program = profile.capture.require_program("bisect")
    backends = {delegate.backend for call in calls for delegate in program.methods[call.method].delegates}
    if lacking := sorted(name for name in backends if profile.extensions.find("execution", name) is None):
        return check_at_boundaries(profile, calls, target, lacking, scratch)
    prober = Prober(target, profile.extensions, scratch)
    search = search_program(profile, calls, prober)
    faults = [finding.fault for finding in search.findings]
    notes = list(search.notes)
    if faults:
        verdict = NumericsVerdict.DIVERGED
    else:
        verdict = NumericsVerdict.MATCH if search.is_settled else NumericsVerdict.INCOMPLETE
        notes.append(_ONLY_KERNELS)
    reproducer = None
    if files and search.findings and search.findings[0].probe:
        reproducer = str(write_reproducer(files, search.findings[0], place, prober.machine))
        notes.append(f"{reproducer} repeats the first fault, and holds that layer's weights; {PAGE} describes it.")
    return Bisection(
        rows=prober.rows,
        verdict=verdict,
        probes=len(prober.rows),
        first_divergence=faults[0] if faults else None,
        faults=faults,
        reproducer=reproducer,
        notes=notes,
    )
