"""Check one run of one method: gather its tensors, compare them, and tell a wrong input from a wrong layer."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import torch

from etscope.capture.opening import Capture
from etscope.errors import EtscopeError
from etscope.etrecord.graph import Ref
from etscope.inspector.attribution.captured import Captured, captured_values, missing_notes
from etscope.inspector.attribution.listing import list_events
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.numerics.comparison import Check, Comparison, Metrics
from etscope.inspector.numerics.inputs import InputChoice
from etscope.inspector.numerics.metrics import snr_db
from etscope.inspector.numerics.observations import Observed, Observer, as_torch
from etscope.inspector.numerics.reference import Reference
from etscope.inspector.numerics.replay import Spool, replay_program
from etscope.inspector.numerics.thresholds import Thresholds, precision_of
from etscope.runtime.graph_runner import Values

_UNRELATED_DB = 10.0


@dataclass
class RunCheck:
    comparison: Comparison
    observed: Observed
    other_inputs: set[int] = field(default_factory=set)  # The positions of checks that fail because the inputs differ.
    notes: list[str] = field(default_factory=list)


@dataclass
class RunChecker:
    capture: Capture
    models: Mapping[str, MethodModel]
    reference: Reference
    thresholds: Thresholds
    metrics: Metrics
    sampled: str | None = None

    def check(
        self, timings: Timings | None, runs: list[int], choice: InputChoice, saved_outputs: list[Any] | None
    ) -> RunCheck:
        """The last of `runs` is checked; the others build up its state. With no `timings`, the program is run here."""
        origin, notes = "device", []
        results = saved_outputs
        shown = captured_values(timings, runs[-1]) if timings else []
        if not any(each.role != "result" and each.value is not None for each in shown):
            results = results or [each.value for each in shown if each.value is not None] or None
            notes += missing_notes(timings, shown) if timings and shown else []
            timings, origin = None, "replay"
            try:
                timings, runs = self._replay(choice), list(range(len(choice.values)))
                notes.append(
                    "No inner tensors were captured, so the program was run on the reference runtime; "
                    "`replay` rows say nothing of a device's kernels."
                )
            except EtscopeError as error:
                if results is None:
                    raise
                notes.append(f"Only the outputs are compared: {error.cause}.")
        pure_state, local_state = Values(), Values()
        for number, inputs in enumerate(choice.values):
            last = number == len(choice.values) - 1
            pure, local = (self.reference.weights | state | inputs for state in (pure_state, local_state))
            with closing(Spool()) as spool:
                result = self._compare(
                    timings, runs[number] if timings else 0, origin, results if last else None, pure, local, spool, last
                )
            pure_state, local_state = self.reference.carried(pure), self.reference.carried(local)
        result.notes = notes + result.notes
        self._tell_inputs_apart(result, choice, timings if origin == "device" else None, runs)
        return result

    def _replay(self, choice: InputChoice) -> Timings:
        ports = self.reference.user_inputs
        runs = [
            [values[port.value.name] if isinstance(port.value, Ref) else port.value for port in ports]
            for values in choice.values
        ]
        return replay_program(self.capture, self.models, self.reference.method, runs)

    def _compare(
        self,
        timings: Timings | None,
        run: int,
        origin: str,
        results: list[Any] | None,
        pure: Values,
        local: Values,
        spool: Spool,
        last: bool,
    ) -> RunCheck:
        model = self.models[self.reference.method]
        values = captured_values(timings, run) if timings else []
        seen = list_events(timings.runs.keys[key] for key in timings.runs.first_events(run)) if timings else {}
        observer = Observer(self.capture, model, model.links(seen), self.thresholds, spool, origin)
        observed = observer.observe([each for each in values if results is None or each.role != "result"])
        if results is not None:
            observer.add_results(results, "device")
            for (
                each
            ) in observed.observations:  # A device's output differs from the replay's by all the rounding on the way.
                if each.kind == "result" and origin == "replay":
                    each.precision, each.far = self._coarsest(), True
        comparison = Comparison(
            self.reference,
            observed.observations,
            self.thresholds,
            self.metrics if last else {},
            not model.maps.delegates,
        )
        comparison.sampled = self.sampled
        comparison.run(pure, local, {name for name in local if name not in self.reference.graph.constants})
        return RunCheck(
            comparison, observed, notes=observed.notes + (missing_notes(timings, values) if timings and values else [])
        )

    def _coarsest(self) -> str:
        graph = self.reference.graph
        return precision_of(
            (each.dtype for each in graph.types.values()), any(node.is_quantization for node in graph.nodes)
        )

    def _tell_inputs_apart(
        self, result: RunCheck, choice: InputChoice, timings: Timings | None, runs: list[int]
    ) -> None:
        """A model's inputs are not logged, so a failure in the first layers may be theirs."""
        failed = [check for check in result.comparison.checks if not check.passed]
        suspects = [check for check in failed if check.fed_by]
        if timings is None:  # Only outputs came from the device.
            suspects = [check for check in failed if check.observation.origin == "device"]
            if suspects and len(suspects) == len(failed):
                result.notes.append(
                    "Only the device's outputs are known, so no layer can be blamed; "
                    "they also differ if its inputs did."
                )
            return
        if not suspects:
            return
        shown = captured_values(timings, runs[-1])
        try:
            replayed = captured_values(self._replay(choice), len(choice.values) - 1) if self.capture.program else None
        except EtscopeError:
            replayed = None
        result.other_inputs = {
            check.observation.position
            for check in suspects
            if self._had_other_inputs(check, choice, result.observed, shown, replayed)
        }
        if replayed is None and len(result.other_inputs) < len(suspects):
            result.notes.append(
                "A first layer differs, which slightly different inputs would also cause; "
                "with the program (--pte) the two can be told apart."
            )

    def _had_other_inputs(
        self,
        check: Check,
        choice: InputChoice,
        observed: Observed,
        shown: list[Captured],
        replayed: list[Captured] | None,
    ) -> bool:
        instruction = check.observation.instruction
        logged = observed.delegate_inputs.get(instruction) if instruction is not None else None
        given = [
            value
            for name, value in choice.values[-1].items()
            if name in check.fed_by and isinstance(value, torch.Tensor)
        ]
        if (
            logged
            and given
            and all(
                any(isinstance(each, torch.Tensor) and snr_db(each, value) == torch.inf for each in logged)
                for value in given
            )
        ):
            return False
        if replayed is None:
            return (
                bool(logged and any(getattr(each, "shape", None) == value.shape for each in logged for value in given))
                or check.local.snr_db < _UNRELATED_DB
            )
        # If the program gives the captured tensors from the reference's inputs, those were the device's inputs too.
        role = "input" if logged else "output" if instruction is not None else "result"
        ours, theirs = (
            [as_torch(each.value) for each in values if each.instruction == instruction and each.role == role]
            for values in (replayed, shown)
        )
        pairs = [
            (a, b)
            for a, b in zip(theirs, ours, strict=False)
            if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor) and b.numel()
        ]
        return any(
            snr_db(a, b) < self.thresholds.minimum(self._coarsest(), 1000) for a, b in (pairs if logged else pairs[:1])
        )
