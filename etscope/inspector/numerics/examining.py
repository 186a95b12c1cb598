"""Gather the facts of a session's runs: hold what each source shows against the graph, and carry the state along."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, cached_property, partial

from etscope.accuracy.levels import Precision, Thresholds, coarsest
from etscope.errors import EtscopeError
from etscope.files.atomic import WriteError
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.numerics import testimony
from etscope.inspector.numerics.arithmetic import arithmetic_of
from etscope.inspector.numerics.checks import TensorCheck
from etscope.inspector.numerics.collect import RunObservations
from etscope.inspector.numerics.facts import Examination, RunFacts
from etscope.inspector.numerics.inner import InnerChecker
from etscope.inspector.numerics.match import GraphWalk
from etscope.inspector.numerics.outputs import OutputChecker, Outputs, Twin
from etscope.inspector.numerics.reference import State
from etscope.inspector.numerics.replay import ReplayedProgram, Spool, replay_program
from etscope.inspector.numerics.request import Request
from etscope.inspector.numerics.result import TensorOrigin
from etscope.inspector.numerics.runs import Run, RunSession
from etscope.inspector.numerics.testimony import Testimony
from etscope.inspector.numerics.trials import SessionTrials
from etscope.runtime.graph_runner import Values


def facts_of_runs(profile: Profile, request: Request, session: RunSession) -> Iterator[RunFacts]:
    """Yield the facts of each run that is to be checked. Its tensors can be read until the next is asked for."""
    trials = _trials_of(session)
    replays = _Replays(profile, request, session, trials)
    device = _Examiner(profile, request, session, trials, replayed=replays.outputs)
    exported = replace(session, runs=[replace(run, reference=run.reference.as_exported) for run in session.runs])
    eager = _Examiner(profile, request, exported, _trials_of(exported), has_delegates=False)
    last_with_eager = max((place for place, run in enumerate(session.runs) if run.eager_outputs), default=-1)
    has_diverged, state_is_known = False, True
    for position, run in enumerate(session.runs):
        with closing(Spool()) as spool:
            replay = cache(partial(replays.examine, position, spool))
            twin = _no_twin if has_diverged else partial(replays.twin, position, replay if run.is_detailed else None)
            examination = device.examine(position, testimony.of_device(profile, run, spool), twin)
            facts = RunFacts(
                profile=profile,
                run=run,
                device=examination,
                replay=replay,
                eager=_departures_of_eager(eager, position, run) if position <= last_with_eager else [],
                is_first_run=position == 0 or not session.is_stateful,
                state_is_known=state_is_known,
                follows_divergence=has_diverged,
            )
            if run.is_checked:
                yield facts
            has_diverged |= run.is_checked and facts.first_firm_failure is not None
            state_is_known &= not session.is_stateful or examination.vouches_for_the_state


def _trials_of(session: RunSession) -> SessionTrials:
    return SessionTrials([(run.reference, run.inputs) for run in session.runs], session.is_stateful)


def _no_twin(*_: object) -> None:
    return None


def _departures_of_eager(examiner: "_Examiner", position: int, run: Run) -> list[TensorCheck]:
    outputs = testimony.eager_outputs(run)
    examination = examiner.examine(position, Testimony(others=[outputs] if outputs else []), _no_twin)
    return [check for check in examination.outputs if check.has_diverged]


class _Examiner:
    """Follows the graph through a session's runs in order, beside one source."""

    def __init__(
        self,
        profile: Profile,
        request: Request,
        session: RunSession,
        trials: SessionTrials,
        *,
        replayed: Callable[[int], Outputs | None] = _no_twin,
        has_delegates: bool = True,
    ) -> None:
        self._profile = profile
        self._request = request
        self._thresholds = Thresholds(request.min_snr_db)
        self._session = session
        self._trials = trials
        self._replayed = replayed
        self._has_delegates = has_delegates
        self._pure_state = State()
        self._local_state = State()
        self._backend_precision: dict[str, Precision] = {}  # By method, as far as its tensors have shown.

    def examine(self, position: int, shown: Testimony, twin: Twin) -> Examination:
        """`twin` serves only if the source has no inner tensors; otherwise its own outputs are the twin."""
        run, collected = self._session.runs[position], shown.inner or RunObservations()
        reference, model = run.reference, self._profile.models[run.reference.method]
        start = reference.start(run.inputs, self._pure_state)
        local = reference.start(run.inputs, self._local_state)
        walk = GraphWalk(reference, collected, start, local, in_order=not model.maps.delegates)
        inner = InnerChecker(run=run, request=self._request, thresholds=self._thresholds, model=model, walk=walk)
        tensors = inner.comparisons()
        checker = self._output_checker(position, collected, walk, start)
        tensors += checker.since_last_tensors(shown.own) if shown.own else []
        if self._session.is_stateful:
            self._pure_state |= reference.state_after(walk.pure)
            self._local_state |= reference.state_after(walk.local)

        own_outputs = shown.own or _last_tensors(walk, shown)
        if shown.inner:
            is_sound = not any(tensor.deciding.has_diverged for tensor in tensors)
            twin = (lambda: own_outputs) if is_sound else _no_twin

        def from_end_to_end(sources: Sequence[Outputs]) -> list[TensorCheck]:
            return [output.deciding for source in sources for output in checker.from_end_to_end(source, twin)]

        return Examination(
            testimony=shown,
            tensors=tensors,
            outputs=from_end_to_end(shown.others if run.is_checked else ()),
            own_outputs=cache(partial(from_end_to_end, [own_outputs] if own_outputs else [])),
            failures={node: reason for node, reason in walk.failures.items() if node in reference.live_nodes},
        )

    def _output_checker(
        self, position: int, collected: RunObservations, walk: GraphWalk, start: Values
    ) -> OutputChecker:
        run = self._session.runs[position]
        model = self._profile.models[run.reference.method]
        if stated := [observation.precision for observation in collected.observations if observation.precision]:
            self._backend_precision[model.name] = coarsest(stated)
        return OutputChecker(
            run=run,
            request=self._request,
            thresholds=self._thresholds,
            model=model,
            walk=walk,
            start=start,
            trials=partial(self._trials.of_run, position),
            backend_precision=self._backend_precision.get(model.name),
            arithmetic=arithmetic_of(model, model.maps.delegates if self._has_delegates else ()),
            eager=testimony.eager_outputs(run),
            replayed=partial(self._replayed, position),
        )


def _last_tensors(walk: GraphWalk, shown: Testimony) -> Outputs | None:
    """Return the outputs of a run that logged inner tensors, and no outputs as such."""
    if shown.inner is None or shown.others:
        return None
    names = [getattr(port.value, "name", "") for port in walk.reference.returned]
    return Outputs(values=[walk.local.get(name) for name in names], origin=TensorOrigin.DEVICE)


class _Replays:
    """The session's runs on the reference runtime, made only when they are asked for."""

    def __init__(self, profile: Profile, request: Request, session: RunSession, trials: SessionTrials) -> None:
        self._profile = profile
        self._session = session
        self._new_examiner = partial(_Examiner, profile, request, session, trials)

    def examine(self, position: int, spool: Spool) -> Examination | EtscopeError:
        """Replay one run with all its tensors, after the runs that built up its state; or return why that fails."""
        first = 0 if self._session.is_stateful else position
        runs = self._session.runs[first : position + 1]
        try:
            replay = replay_program(self._profile, runs, with_tensors=True)
        except WriteError:
            raise
        except EtscopeError as error:
            return error
        examiner = self._new_examiner()
        for number, run in enumerate(runs):
            shown = testimony.of_replay(self._profile, run, replay, number, spool)
            examination = examiner.examine(first + number, shown, _no_twin)
        return examination

    def twin(self, position: int, examined: Callable[[], Examination | EtscopeError] | None) -> Outputs | None:
        """Return the replay's outputs, unless it was examined and a layer is wrong."""
        if examined is None:
            return self.outputs(position)
        replay = examined()
        return replay.testimony.own if isinstance(replay, Examination) and replay.is_sound else None

    def outputs(self, position: int) -> Outputs | None:
        replay = self._without_tensors
        return Outputs(values=replay.outputs[position], origin=TensorOrigin.REPLAY) if replay else None

    @cached_property
    def _without_tensors(self) -> ReplayedProgram | None:
        with suppress(EtscopeError):
            return replay_program(self._profile, self._session.runs, with_tensors=False)
        return None
