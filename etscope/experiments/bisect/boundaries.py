"""Check a program whose delegate the reference cannot run, by comparing its captured tensors with the record."""

from collections.abc import Sequence
from pathlib import Path

from etscope.capture.opening import ReadSettings, read_capture
from etscope.experiments.bisect.result import Bisection, KernelFault, ProbeRow, ProbeStatus
from etscope.experiments.programs import model_files, with_manifest
from etscope.inspector.attribution.failures import layers_of
from etscope.inspector.attribution.profile import Profile, join
from etscope.inspector.numerics.analysis import numerics
from etscope.inspector.numerics.request import Request
from etscope.inspector.numerics.result import NumericsRow, NumericsVerdict
from etscope.program.failures import describe_instruction
from etscope.support.wording import listed
from etscope.targets.capturing import RunSettings, Step, capture_runs
from etscope.targets.job import Target

_STATUS = {
    NumericsVerdict.MATCH: ProbeStatus.MATCH,
    NumericsVerdict.DIVERGED: ProbeStatus.DIVERGED,
    NumericsVerdict.INCOMPLETE: ProbeStatus.UNCERTAIN,
}


def check_at_boundaries(
    profile: Profile, calls: Sequence[Step], target: Target, backends: Sequence[str], scratch: Path
) -> Bisection:
    profile.capture.require_record(f"checking {listed(backends)}, which the reference runtime lacks,")
    settings = RunSettings(runs=1, warmup=0, tensors="all", extensions=profile.extensions)
    files = with_manifest(*capture_runs(target, model_files(profile.capture.files), calls, settings, scratch))
    result = numerics(join(read_capture(files, ReadSettings()), profile.extensions), Request())
    row = ProbeRow(
        probe=1,
        job=1,
        method=None,
        first_step=None,
        last_step=None,
        layers="(the whole program)",
        status=_STATUS[result.verdict],
    )
    fault = _fault(profile, result.first_divergence) if result.first_divergence else None
    notes = [
        f"The reference runtime cannot run {listed(backends)}, so nothing was cut, and there is no reproducer. "
        "Each instruction's tensors were compared with the record's graph, as `numerics` does."
    ]
    if result.verdict is NumericsVerdict.INCOMPLETE and result.explanation:
        notes.append(result.explanation)
    return Bisection(
        rows=[row],
        verdict=result.verdict,
        probes=1,
        first_divergence=fault,
        faults=[fault] if fault else [],
        notes=notes,
    )


def _fault(profile: Profile, row: NumericsRow) -> KernelFault:
    model = profile.models[row.method]
    assert model.method is not None
    layers = [] if row.instruction is None else layers_of(model, row.instruction)
    return KernelFault(
        method=row.method,
        instruction=row.instruction,
        module=row.module,
        op=row.op,
        source=row.source,
        kernel=None if row.instruction is None else describe_instruction(model.method, row.instruction),
        snr_db=row.local_snr_db,
        threshold_db=row.threshold_db,
        max_abs_error=row.max_abs_error,
        problem=row.problem or "",
        layers=list(dict.fromkeys(filter(None, (layer.in_words() for layer in layers)))),
    )
