"""Check a session's runs in order, carrying the state from each to the next."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial

from etscope.errors import EtscopeError
from etscope.etrecord.graph import Node
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.numerics.arithmetic import arithmetic_of
from etscope.inspector.numerics.causes import Diagnosis, Failure, diagnose
from etscope.inspector.numerics.checks import Check
from etscope.inspector.numerics.doubt import InputDoubt
from etscope.inspector.numerics.inner import InnerChecker
from etscope.inspector.numerics.match import Walk
from etscope.inspector.numerics.outputs import OutputChecker, Outputs
from etscope.inspector.numerics.reference import State
from etscope.inspector.numerics.replay import Spool
from etscope.inspector.numerics.request import Request
from etscope.inspector.numerics.result import Evidence, Origin, Status
from etscope.inspector.numerics.rounding import SessionTrials
from etscope.inspector.numerics.runs import Run, Session
from etscope.inspector.numerics.showing import Showing, Shown
from etscope.inspector.numerics.thresholds import Precision, Thresholds, coarsest
from etscope.runtime.graph_runner import Values

_REPLAYED = (
    "No inner tensors were captured, so the program was run on the reference runtime; "
    "`replay` rows say nothing of a device's kernels."
)


@dataclass(frozen=True, kw_only=True)
class CheckedRun:
    run: Run
    checks: Sequence[Check]  # In running order.
    evidence: Evidence
    covered_nodes: int
    notes: Sequence[str]
    diagnosis: Diagnosis | None = None  # Of the session's first divergence.

    @property
    def had_other_inputs(self) -> bool:
        return not self.diagnosis and any(check.row.status is Status.INPUTS_DIFFER for check in self.checks)

    @property
    def has_diverged(self) -> bool:
        return any(check.has_diverged for check in self.checks)


def check_session(profile: Profile, request: Request, session: Session) -> list[CheckedRun]:
    checked = list(_Checker(profile, request, session).runs())
    failed = next((each for each in checked if each.has_diverged), None)
    if failed is None or failed.run.is_detailed or failed.evidence is Evidence.TENSORS:
        return checked
    # Only its outputs were looked at, and a replay of it may find the layer.
    runs = [replace(run, is_detailed=True) if run is failed.run else run for run in session.runs]
    return list(_Checker(profile, request, replace(session, runs=runs)).runs())


class _Checker:
    def __init__(self, profile: Profile, request: Request, session: Session, *, ignore_device: bool = False) -> None:
        self._profile = profile
        self._request = request
        self._thresholds = Thresholds(request.min_snr_db)
        self._session = session
        self._ignore_device = ignore_device
        self._showing = Showing(profile, session, ignore_device=ignore_device)
        self._trials = SessionTrials([(run.reference, run.inputs) for run in session.runs], session.is_stateful)
        self._pure_state = State()
        self._local_state = State()
        self._backend_precision: dict[str, Precision] = {}  # By method, as far as its tensors have shown.
        self._state_is_known = True  # Every earlier run showed its tensors, and they followed from its inputs.
        self._has_diverged = False
        self._replayed_checks: dict[int, Sequence[Check] | None] = {}

    def runs(self) -> Iterator[CheckedRun]:
        for position, run in enumerate(self._session.runs):
            with closing(Spool()) as spool:
                checked = self._check(position, self._showing.of_run(position, spool))
            if run.is_checked:
                self._has_diverged |= checked.has_diverged
                yield checked

    def _check(self, position: int, shown: Shown) -> CheckedRun:
        run = self._session.runs[position]
        reference = run.reference
        model = self._profile.models[reference.method]
        start = reference.start(run.inputs, self._pure_state)
        local = reference.start(run.inputs, self._local_state)
        walk = Walk(reference, shown.inner.observations, start, local, in_order=not model.maps.delegates)
        inner = InnerChecker(run=run, request=self._request, thresholds=self._thresholds, model=model, walk=walk)
        checks = inner.checks()
        outputs = self._output_checker(position, shown, walk, start)
        checks += outputs.since_last_tensors(shown.own) if shown.own else []
        doubt = InputDoubt(
            run=run,
            shown=shown,
            state_is_known=self._state_is_known,
            is_first_run=position == 0 or not self._session.is_stateful,
            on_replay=partial(self._on_replay, position),
        )
        notes = [*shown.notes, *shown.inner.notes, *self._replay_notes(run, shown)]
        if run.is_checked:
            checks = self._with_outputs(position, shown, walk, outputs, doubt.settled(checks), notes)
        diagnosis = None
        if run.is_checked and not self._has_diverged and not self._ignore_device:
            checks, diagnosis = diagnose(Failure(profile=self._profile, checks=checks, doubt=doubt))
        if self._session.is_stateful:
            self._pure_state |= reference.state_after(walk.pure)
            self._local_state |= reference.state_after(walk.local)
            is_sound = all(check.row.status is Status.MATCH for check in checks)
            self._state_is_known &= shown.origin is Origin.DEVICE and is_sound
        return CheckedRun(
            run=run,
            checks=[replace(check, case=None) for check in checks],
            evidence=_evidence(shown),
            covered_nodes=_covered_nodes(checks, reference.live_nodes - shown.inner.lost - _unchecked(walk, checks)),
            notes=[*notes, *_reference_notes(walk)],
            diagnosis=diagnosis,
        )

    def _output_checker(self, position: int, shown: Shown, walk: Walk, start: Values) -> OutputChecker:
        run = self._session.runs[position]
        method = run.reference.method
        model = self._profile.models[method]
        if stated := [each.precision for each in shown.inner.observations if each.precision]:
            self._backend_precision[method] = coarsest(stated)
        has_eager = run.eager_outputs is not None and not self._ignore_device
        return OutputChecker(
            run=run,
            request=self._request,
            thresholds=self._thresholds,
            model=model,
            walk=walk,
            start=start,
            trials=partial(self._trials.of_run, position),
            backend_precision=self._backend_precision.get(method),
            replayed=partial(self._showing.replayed_outputs, position),
            arithmetic=arithmetic_of(model, model.maps.delegates),
            eager=Outputs(values=run.eager_outputs or (), origin=Origin.EAGER, is_saved=True) if has_eager else None,
        )

    def _with_outputs(
        self, position: int, shown: Shown, walk: Walk, checker: OutputChecker, inner: list[Check], notes: list[str]
    ) -> list[Check]:
        """The inner checks, and those of the outputs from end to end."""
        is_sound = not self._has_diverged and all(check.row.status in _SOUND for check in inner)
        export = list(checker.of_the_export())
        own = shown.own or _last_tensors(walk, shown)
        twin = own
        if shown.origin is None and shown.from_device:
            twin = self._showing.replayed_outputs(position)
        from_device = [
            check for each in shown.from_device for check in checker.from_end_to_end(each, twin if is_sound else None)
        ]
        if shown.origin is Origin.REPLAY and from_device:
            inner = _unless_replay_is_wrong(inner, own, checker, from_device, notes)
        elif own and is_sound:
            inner = inner + [each for each in checker.from_end_to_end(own, own) if each.row.status is not Status.MATCH]
        return [*inner, *export, *from_device]

    def _on_replay(self, position: int) -> Sequence[Check] | None:
        """That run's checks if the reference runtime had made it; None if it cannot."""
        if position not in self._replayed_checks:
            last = self._session.runs[position]
            before = [replace(run, is_checked=False) for run in self._session.runs[:position]]
            runs = [*(before if self._session.is_stateful else ()), replace(last, is_detailed=True, is_checked=True)]
            checker = _Checker(self._profile, self._request, replace(self._session, runs=runs), ignore_device=True)
            self._replayed_checks[position] = None
            with suppress(EtscopeError):
                self._replayed_checks[position] = next(checker.runs()).checks
        return self._replayed_checks[position]

    def _replay_notes(self, run: Run, shown: Shown) -> list[str]:
        """Raises the replay's error if there is then nothing at all to compare."""
        failure = self._showing.replay_failure
        if shown.origin is Origin.REPLAY:
            return [_REPLAYED]
        if shown.origin or failure is None or not run.is_detailed:
            return []
        if not shown.from_device:
            raise failure
        return [f"Only the outputs are compared: {failure.cause}."]


_SOUND = (Status.MATCH, Status.UNCERTAIN, Status.UNMATCHED)


def _last_tensors(walk: Walk, shown: Shown) -> Outputs | None:
    """The outputs of a run that logged none as such."""
    if shown.origin is not Origin.DEVICE or shown.from_device:
        return None
    names = [getattr(port.value, "name", "") for port in walk.reference.returned]
    return Outputs(values=[walk.local.get(name) for name in names], origin=Origin.DEVICE)


def _unless_replay_is_wrong(
    inner: list[Check], own: Outputs | None, checker: OutputChecker, from_device: list[Check], notes: list[str]
) -> list[Check]:
    """A replay stands in for the device only as far as it behaves like it."""
    first = next((check for check in inner if check.has_diverged), None)
    if first is None or own is None or any(check.row.status is not Status.MATCH for check in from_device):
        return inner
    if not any(check.has_diverged for check in checker.from_end_to_end(own, None)):
        return inner
    notes.append(
        f"The reference runtime goes wrong at {first.row.place}, but the device's outputs are right, "
        "so the replay is left out."
    )
    return []


def _evidence(shown: Shown) -> Evidence:
    if shown.origin is Origin.DEVICE:
        return Evidence.TENSORS
    return Evidence.OUTPUTS if shown.from_device else Evidence.EXPORT


def _unchecked(walk: Walk, checks: Sequence[Check]) -> set[Node]:
    """The nodes that the reference could not run, unless eager PyTorch's outputs vouch for them."""
    vouched = {node for check in checks if check.row.is_output and check.row.snr_db is not None for node in check.nodes}
    return walk.failures.keys() - vouched


def _covered_nodes(checks: Sequence[Check], countable: frozenset[Node]) -> int:
    judged = [check for check in checks if check.row.status not in (Status.INPUTS_DIFFER, Status.UNMATCHED)]
    covered = {node for check in judged for node in check.nodes} & countable
    unmatched = [check for check in checks if check.row.status is Status.UNMATCHED]
    doubtful = {node for check in unmatched for node in check.nodes} & covered
    return len(covered) - min(len(doubtful), len(unmatched))


def _reference_notes(walk: Walk) -> list[str]:
    reasons = [reason for node, reason in walk.failures.items() if node in walk.reference.live_nodes]
    if not reasons:
        return []
    return [
        f"The reference could not run {len(reasons)} nodes: {reasons[0]}. "
        "They are not checked, and what follows from them has no accumulated error."
    ]
