"""One program's fix: all the rewrites, and then once more without those that did harm."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from etscope.capture.finding import CaptureFiles
from etscope.capture.opening import ReadSettings, read_capture
from etscope.errors import ExportError
from etscope.etrecord.module_paths import ModulePaths
from etscope.etrecord.provenance import any_block
from etscope.experiments.compare.session import ComparePlan, run_comparison
from etscope.experiments.fix.result import Fixing, FixVerdict, RewriteRow
from etscope.export.failures import layer_of
from etscope.inspector.attribution.profile import Profile, join
from etscope.inspector.regression.gate import only_time
from etscope.inspector.regression.limits import ChangeLimits
from etscope.inspector.regression.result import Comparison, MethodRow, Verdict
from etscope.lowering.eager import EagerCall
from etscope.lowering.rewrites import REWRITES, RewrittenNode
from etscope.support import progress
from etscope.support.wording import byte_size, counted, listed, number
from etscope.targets.capturing import inputs_file
from etscope.targets.executorch.imports import quietly
from etscope.targets.job import Target
from etscope.workflows.checking import Checker, ProgramCheck, are_alike
from etscope.workflows.export_capture import example_steps
from etscope.workflows.exporting import Exported
from etscope.workflows.lowered_files import files_in

# They give most of the gain, and are what is left to try if all together give a wrong program.
_MAIN_REWRITES = ("attention", "linear", "folding")
_LIMITS = ChangeLimits(layer_threshold=0.99, min_share=0.99)  # Only a method's total decides.
_SLOWER_LAYERS = 1.1  # A rewrite's layers count as slower beyond this ratio, if that costs `_LEAST_LOSS` of the run.
_LEAST_LOSS = 0.01
_MOST_GROWTH = 1.1  # Of the program's files, beyond `_ANY_GROWTH` bytes.
_ANY_GROWTH = 256 << 10
_NOISY = (
    "Rounding alone takes this quantized model far from eager PyTorch, before the rewrites too. So they were checked "
    "with its activations unrounded, and the program layer by layer. `etscope tune` can give it more accuracy."
)
_STORING = ("linear", "folding")  # The rewrites that store large tensors.


@dataclass(frozen=True, kw_only=True)
class _Attempt:
    skipped: Collection[str]
    changes: Sequence[RewrittenNode]
    unrounded: Sequence[Sequence[EagerCall]] = ()
    exported: Exported | None = None  # None if it did not lower.
    problem: str | None = None  # Why it is not right.
    checks: Sequence[ProgramCheck] = ()
    comparison: Comparison | None = None
    harmful: dict[str, str] = field(default_factory=dict)  # Why, by rewrite.

    @property
    def totals(self) -> list[MethodRow]:
        """Return a row for each method and phase, on the clock that holds its work."""
        rows = self.comparison.methods if self.comparison else ()
        return list({row.label: row for row in reversed(rows) if row.ratio is not None}.values())

    @property
    def times(self) -> tuple[float, float]:
        return sum(row.base_time or 0 for row in self.totals), sum(row.new_time or 0 for row in self.totals)

    @property
    def speedup(self) -> float:
        return self.times[0] / self.times[1] if self.times[1] else 1.0


class Fixer:
    def __init__(self, original: Exported, checker: Checker, timed_on: Target, time_limit: float) -> None:
        if original.export is None or original.expectations.problem:
            cause = f"no rewrite could be checked, since {original.expectations.problem}"
            raise ExportError("the model", cause, "`etscope triage` still says what is slow.")
        self._original = original
        self._export = original.export
        self._checker = checker
        self._timed_on = timed_on
        self._time_limit = time_limit
        self._attempts: list[_Attempt] = []
        self._sessions: list[Sequence[EagerCall]] = []
        self._base_checks: list[ProgramCheck] = []
        self._notes: list[str] = []
        self._paths: dict[str, ModulePaths] = {}

    def run(self) -> tuple[Fixing, Exported | None]:
        """Return the result and the best program, which is None if even the original is wrong."""
        if fault := self._check_original():
            headline = (
                f"The program is wrong before any rewrite: {fault}. `etscope profile` and `numerics` find the layer."
            )
            return self._result(FixVerdict.FAILED, headline), None
        first = self._attempt(())
        if not first.changes and not first.problem:
            return self._result(FixVerdict.NOTHING_TO_GAIN, "Nothing to gain: no rewrite applies."), self._original
        names = {change.rewrite for change in first.changes}
        skipped = names.difference(_MAIN_REWRITES) if first.problem else set(first.harmful)
        if skipped and skipped != names:
            self._attempt(skipped)
        if best := max(filter(self._is_faster, self._attempts), key=lambda attempt: attempt.speedup, default=None):
            return self._result(FixVerdict.FASTER, self._gain(best), best), best.exported
        return self._result(*self._no_gain(self._attempts[-1])), self._original

    def _check_original(self) -> str | None:
        """Return the original's fault, if any. Further calls that it fails can judge no rewrite, and are dropped."""
        expectations = self._original.expectations
        sized = ([size.call] for size in expectations.sized if size.call)
        self._notes += [
            f"A size of {size.method} is not checked: {size.problem}." for size in expectations.sized if size.problem
        ]
        for calls in filter(None, (expectations.calls, *sized, self._export.further_calls())):
            check = self._checker.check_fully(self._original.files, calls)
            if check.fault and calls is expectations.calls:
                return check.fault.reason
            if check.fault:
                self._notes.append(f"The original fails some calls, which are left out: {check.fault.reason}.")
            else:
                self._sessions.append(calls)
                self._base_checks.append(check)
        return None

    def _attempt(self, skipped: Collection[str]) -> _Attempt:
        folder = Path(tempfile.mkdtemp(dir=self._checker.scratch)).absolute()
        with progress.working("Rewriting and lowering"), quietly():
            lowering = self._export.lower_rewritten(folder, sorted(skipped))
        attempt = _Attempt(skipped=skipped, changes=lowering.changes, unrounded=lowering.unrounded)
        if lowering.failure:
            attempt = replace(attempt, problem=f"it does not lower ({lowering.failure.reason})")
        elif lowering.changes:
            exported = replace(self._original, files=files_in(folder), export=None)
            attempt = self._measured(replace(attempt, exported=exported))
        self._attempts.append(attempt)
        return attempt

    def _measured(self, attempt: _Attempt) -> _Attempt:
        assert attempt.exported is not None
        files, pairs = attempt.exported.files, zip(self._sessions, self._base_checks, strict=True)
        checks = [self._checker.check(files, calls, base.differences, is_strict=True) for calls, base in pairs]
        if problem := self._problem(attempt, files, checks):
            return replace(attempt, problem=problem)
        plan = ComparePlan(gate=only_time(_LIMITS), time_limit=self._time_limit)
        comparison = run_comparison([self._opened(self._original.files), self._opened(files)], self._timed_on, plan)
        attempt = replace(attempt, checks=checks, comparison=comparison)
        return replace(attempt, harmful=self._harmful(attempt))

    def _problem(self, attempt: _Attempt, files: CaptureFiles, checks: Sequence[ProgramCheck]) -> str | None:
        """Say why the rewritten program is not right, if it is not.

        In a deep quantized model one flipped rounding flips many more, so its outputs may hide an error or feign one.
        Its graph is therefore compared with the original's with no rounding, and its program with that graph.
        """
        if fault := next(filter(None, (check.fault for check in checks)), None):
            return fault.reason
        if attempt.unrounded and not are_alike(*attempt.unrounded):
            return "its graph gives other outputs than the original's"
        unsettled = [calls for calls, check in zip(self._sessions, checks, strict=True) if not check.is_settled]
        if unsettled and not attempt.unrounded:
            return "its outputs cannot be told from wrong ones"
        if unsettled:
            self._notes.append(_NOISY)
        faults = (self._checker.check_fully(files, calls).fault for calls in unsettled)
        return next((fault.reason for fault in faults if fault), None)

    def _opened(self, files: CaptureFiles) -> Profile:
        files = replace(files, calls=inputs_file(example_steps(self._original.expectations)))
        return join(read_capture(files, ReadSettings()), self._checker.extensions)

    def _harmful(self, attempt: _Attempt) -> dict[str, str]:
        harmful = {}
        for name, layers in self._layers(attempt).items():
            before, after = _time_of(layers, attempt)
            if after > _SLOWER_LAYERS * before and after - before > _LEAST_LOSS * attempt.times[0]:
                harmful[name] = "its layers were slower"
            elif name in _STORING and self._is_too_large(attempt):
                harmful[name] = "the program grew too much"
        return harmful

    def _is_too_large(self, attempt: _Attempt) -> bool:
        return _bytes(attempt.exported or self._original) > _MOST_GROWTH * _bytes(self._original) + _ANY_GROWTH

    def _is_faster(self, attempt: _Attempt) -> bool:
        """Whether some method is surely faster, none is slower by more than noise, and the size is acceptable."""
        has_gained = any(row.verdict is Verdict.IMPROVEMENT for row in attempt.totals)
        has_lost = any((row.ratio or 1) > 1 + _LIMITS.threshold for row in attempt.totals)
        return has_gained and not has_lost and attempt.speedup > 1 and not self._is_too_large(attempt)

    def _layers(self, attempt: _Attempt) -> dict[str, set[tuple[str, str]]]:
        """Return the layers that each rewrite changed, as pairs of a method and a module."""
        layers = defaultdict(set)
        for change in attempt.changes:
            if change.method not in self._paths:
                names = self._export.module_names(change.method)
                self._paths[change.method] = ModulePaths(names.stacks, names.modules, names.weights)
            origin = replace(change.origin, modules=self._paths[change.method].true_stack(change.origin.modules))
            layers[change.rewrite].add((change.method, layer_of(origin).module or ""))
        return layers

    def _gain(self, best: _Attempt) -> str:
        before, after = best.times
        calls = counted(sum(map(len, self._sessions)), "call")
        return (
            f"{best.speedup:.2f} times as fast: {number(before)} ms became {number(after)} ms on "
            f"{self._timed_on.description}. The outputs were checked on {calls}: {_score(best.checks):.0f} dB against "
            f"eager PyTorch, where the original has {_score(self._base_checks):.0f}. The program went from "
            f"{byte_size(_bytes(self._original))} to {byte_size(_bytes(best.exported or self._original))}."
        )

    def _no_gain(self, last: _Attempt) -> tuple[FixVerdict, str]:
        if all(attempt.problem for attempt in self._attempts):
            return FixVerdict.FAILED, f"The rewritten program is not used: {last.problem}. Please report this."
        timed = next(attempt for attempt in reversed(self._attempts) if not attempt.problem)
        ratio = f"the rewritten program takes {1 / timed.speedup:.0%} of the original's time"
        promising = (row for row in timed.totals if (row.ratio or 1) < 1 - 2 * _LIMITS.threshold)
        if any(row.verdict is Verdict.INCONCLUSIVE for row in promising):
            headline = f"The times are too unsteady to prove a gain, though {ratio}. Try a quieter machine."
            return FixVerdict.FAILED, headline
        return FixVerdict.NOTHING_TO_GAIN, f"Nothing to gain: {ratio}."

    def _result(self, verdict: FixVerdict, headline: str, best: _Attempt | None = None) -> Fixing:
        timed = best or next((attempt for attempt in self._attempts if attempt.comparison), None)
        skip = f", skip={sorted(best.skipped)}" if best and best.skipped else ""
        base_snr_db = _score(self._base_checks) if self._base_checks else None
        return Fixing(
            rows=self._rows(best) if self._attempts else [],
            verdict=verdict,
            speedup=best.speedup if best else 1.0,
            base_time=timed.times[0] if timed else None,
            new_time=timed.times[1 if best else 0] if timed else None,
            base_bytes=_bytes(self._original),
            new_bytes=_bytes(best.exported if best and best.exported else self._original),
            base_snr_db=base_snr_db,
            new_snr_db=_score(best.checks) if best else base_snr_db,
            lowerings=1 + sum(bool(attempt.changes) for attempt in self._attempts),
            code=f"exported = etscope.rewrite(exported{skip})" if best else None,
            headline=headline,
            notes=self._notes,
        )

    def _rows(self, best: _Attempt | None) -> list[RewriteRow]:
        first = self._attempts[0]
        layers = {id(attempt): self._layers(attempt) for attempt in self._attempts}
        rows = []
        for rewrite in REWRITES:
            is_kept = best is not None and rewrite.name in layers[id(best)]
            shown = best if best and is_kept else first
            if not (changed := layers[id(shown)].get(rewrite.name)):
                continue
            before, after = _time_of(changed, shown) if shown.comparison else (None, None)
            reason = first.harmful.get(rewrite.name) or first.problem or "the program was no faster"
            row = RewriteRow(
                rewrite=rewrite.name,
                places=sum(change.rewrite == rewrite.name for change in shown.changes),
                kept=is_kept,
                base_time=before,
                new_time=after,
                layers=_in_words({module for _, module in changed}),
                change=rewrite.summary,
                reason=None if is_kept else reason,
            )
            rows.append(row)
        return rows


def _time_of(layers: Collection[tuple[str, str]], attempt: _Attempt) -> tuple[float, float]:
    """Return the layers' time before and after the rewrites."""
    clocks = {(row.label, row.clock) for row in attempt.totals}
    rows = attempt.comparison.rows if attempt.comparison else ()
    timed = [row for row in rows if (row.method, row.module) in layers and (row.label, row.clock) in clocks]
    return sum(row.base_time or 0 for row in timed), sum(row.new_time or 0 for row in timed)


def _score(checks: Sequence[ProgramCheck]) -> float:
    return min(check.score_db for check in checks)


def _bytes(exported: Exported) -> int:
    return sum(len(blob.data) for blob in (exported.files.program, *exported.files.data) if blob)


def _in_words(modules: set[str]) -> str:
    """Name the layers, with one pattern for those that repeat in several blocks."""
    repeats = Counter(map(any_block, modules))
    names = (any_block(module) if repeats[any_block(module)] > 1 else module for module in modules)
    return listed(sorted(name or "(root)" for name in names), most=2)
