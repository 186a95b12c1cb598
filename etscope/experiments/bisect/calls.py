"""Search one call of a method, and describe what is found."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from etscope.accuracy.grading import shortfall
from etscope.experiments.bisect.judging import ProbeJudgement
from etscope.experiments.bisect.naming import Namer, StepDescription
from etscope.experiments.bisect.probes import Cutter, Probe
from etscope.experiments.bisect.probing import Prober, ProbeRun
from etscope.experiments.bisect.reference import WatchedValues
from etscope.experiments.bisect.result import KernelFault, ProbeStatus
from etscope.experiments.bisect.search import MAX_FAULTS, WindowSearch
from etscope.support.wording import listed


@dataclass(frozen=True, kw_only=True)
class LocatedFault:
    fault: KernelFault
    probe: Probe | None = None  # The smallest probe that still fails.
    ran: ProbeRun | None = None


class CallSearch:
    def __init__(
        self, prober: Prober, cutter: Cutter, namer: Namer, seen: WatchedValues, *, whole_failed: bool
    ) -> None:
        self._prober = prober
        self._cutter = cutter
        self._namer = namer
        self._seen = seen
        self._whole_failed = whole_failed
        self._method = cutter.steps.method.name
        self._ran: dict[range, ProbeRun] = {}
        self._search = WindowSearch(self._probe)

    def findings(self, whole: ProbeJudgement | None) -> list[LocatedFault]:
        """Search the call. `whole` judges the real program's result, if that depended on this call alone."""
        everything = range(len(self._cutter.steps.all))
        if everything:
            self._search.run(everything, whole or self._probe([everything])[0])
        return list(filter(None, map(self._finding, self._search.faults)))

    @property
    def is_settled(self) -> bool:
        return not self._search.unsettled

    def notes(self) -> list[str]:
        notes = []
        if self._search.unsettled:
            names = listed(self._label(step) for step in self._search.unsettled)
            reasons = (self._ran[range(step, step + 1)].judgement.reason for step in self._search.unsettled)
            why = next(filter(None, reasons), "rounding or chance alone could give any result")
            notes.append(f"Nothing is known of {names} in {self._method}: {why}.")
        if self._search.unsearched is not None:
            first = self._label(self._search.unsearched)
            notes.append(f"The search stops at {MAX_FAULTS} faults, so {self._method} is not checked from {first} on.")
        return notes

    def _probe(self, windows: Sequence[range]) -> list[ProbeJudgement]:
        probes = {window: self._cutter.probe(window, self._seen) for window in windows}
        # A probe that gives nothing to later steps cannot be wrong, though it can crash.
        telling = {window: probe for window, probe in probes.items() if probe.method.outputs or self._whole_failed}
        results = self._prober.parts(list(telling.values())) if telling else []
        for window, ran in zip(telling, results, strict=True):
            if ran.judgement.status is ProbeStatus.FAILED and not self._whole_failed:  # So the cut is to blame.
                reason = f"it does not run when cut out ({ran.judgement.reason})"
                ran = replace(ran, judgement=ProbeJudgement(status=ProbeStatus.UNCERTAIN, reason=reason))
            self._ran[window] = ran
            known = self._namer.kernels(window) if not ran.judgement.reason else None
            self._prober.note(
                ran.judgement,
                ran.job,
                method=self._method,
                first_step=window.start,
                last_step=window[-1],
                layers=" … ".join(dict.fromkeys([self._label(window.start), self._label(window[-1])])),
                same_kernels=known <= ran.kernel_names if known else None,
            )
        passed = ProbeJudgement(status=ProbeStatus.MATCH)
        return [self._ran[window].judgement if window in telling else passed for window in windows]

    def _label(self, step: int) -> str:
        return self._namer.work(self._cutter.steps.all[step]).label

    def _finding(self, window: range) -> LocatedFault | None:
        """Describe a fault. Return None if the window is the whole method, and only the real program fails."""
        if window not in self._ran and not self._probe([window])[0].is_bad:
            return None
        ran = self._ran[window]
        steps = self._cutter.steps.all[window.start : window.stop]
        works = [self._namer.work(step) for step in steps]
        layers = [layer for work in works for layer in work.layers]
        judgement = ran.judgement
        has_numbers = judgement.status is not ProbeStatus.FAILED
        fault = KernelFault(
            method=self._method,
            instruction=steps[0].instruction if steps[0].instruction == steps[-1].instruction else None,
            module=_shared([layer.module for layer in layers]),
            op="+".join(work.op or work.name for work in works) if len(works) <= 3 else None,
            source=_shared([layer.source for layer in layers]),
            kernel=self._kernel(window, works, ran),
            format=_format(works[0]) if len(works) == 1 else None,
            inputs=", ".join(map(str, works[0].inputs)) or None,
            outputs=", ".join(map(str, works[-1].outputs)) or None,
            snr_db=judgement.difference.snr_db if has_numbers else None,
            threshold_db=judgement.threshold_db if has_numbers else None,
            max_abs_error=judgement.difference.max_abs_error if has_numbers else None,
            problem=" ".join([problem_of(judgement, "Alone, on the reference's inputs, it"), *self._caveats(window)]),
            layers=list(dict.fromkeys(filter(None, (layer.in_words() for layer in layers)))),
        )
        return LocatedFault(fault=fault, probe=self._cutter.probe(window, self._seen), ran=ran)

    def _kernel(self, window: range, works: Sequence[StepDescription], ran: ProbeRun) -> str:
        """Name the kernels that the probe ran, less its extra conversions if the real program shows which those are."""
        names = (ran.kernel_names & self._namer.kernels(window)) or ran.kernel_names
        is_node = self._cutter.steps.all[window.start].node is not None
        return listed(names if is_node and names else (work.name for work in works))

    def _caveats(self, window: range) -> list[str]:
        step = self._cutter.steps.all[window.start]
        ran = self._ran[window]
        caveats = []
        if len(window) > 1:
            caveats.append(f"It takes {len(window)} steps, and the fault vanishes when they are cut further.")
            inside = (run for part, run in self._ran.items() if window.start <= part.start < part.stop <= window.stop)
            passing = [run.kernel_names for run in inside if not run.judgement.is_bad]
            if fused := [name for name in ran.kernel_names if not any(name in names for names in passing)]:
                caveats.append(f"Only together do they run {listed(fused)}.")
        elif step.node is None and (len(step.instructions) > 1 or self._cutter.steps.is_delegate_call(step)):
            caveats.append("It cannot be cut, so the fault may be in any of its layers.")
        if not ran.judgement.reason and (lost := self._namer.kernels(window) - ran.kernel_names):
            caveats.append(f"The real program ran {listed(lost)} there, which this probe does not.")
        return caveats


def problem_of(judgement: ProbeJudgement, subject: str) -> str:
    difference = judgement.difference
    if judgement.status is ProbeStatus.FAILED:
        return f"{subject} does not run: {judgement.reason.rstrip('.')}."
    if difference.non_finite and not difference.reference_non_finite:
        return f"{subject} gives NaN or infinity, where the reference is finite."
    return f"{subject} is wrong. {shortfall(difference, judgement.threshold_db or 0)}"


def _shared(values: Sequence[str | None]) -> str | None:
    return values[0] if len(set(values)) == 1 else None


def _format(work: StepDescription) -> str | None:
    """Return text such as "int8 × int8 per channel → int8", or "float32" if all formats are that."""
    if not work.formats:
        return None
    *inputs, output = work.formats
    return output if len(set(work.formats)) == 1 else f"{' × '.join(inputs)} → {output}"
