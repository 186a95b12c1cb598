"""All that is known of one run: what the device, the replay and eager PyTorch show, and how sure its inputs are.

A trace does not log a model's inputs, so the reference's may be others, and a wrong layer must be told from that.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from etscope.errors import EtscopeError
from etscope.etrecord.graph import Node
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.numerics.checks import Comparisons, TensorCheck
from etscope.inspector.numerics.result import Evidence, Status, TensorOrigin
from etscope.inspector.numerics.runs import Run, same_values
from etscope.inspector.numerics.testimony import Testimony
from etscope.inspector.numerics.weights import WeightComparison, compare_weights

UNRELATED_DB = 10.0  # Results of other inputs are below this; a wrong layer's seldom are.


@dataclass(frozen=True, kw_only=True)
class Examination:
    """One source's testimony on a run, held against the graph."""

    testimony: Testimony
    tensors: Sequence[Comparisons]  # The inner ones, in running order.
    outputs: Sequence[TensorCheck]  # The testimony's other outputs, from end to end.
    own_outputs: Callable[[], Sequence[TensorCheck]]  # The same for the outputs of the run that gave the inner tensors.
    failures: Mapping[Node, str]  # The nodes that the reference could not run, and why.

    @property
    def inner(self) -> list[TensorCheck]:
        return [tensor.deciding for tensor in self.tensors]

    @property
    def is_sound(self) -> bool:
        return not any(check.has_diverged for check in self.inner)

    @property
    def vouches_for_the_state(self) -> bool:
        checks = [*self.inner, *self.outputs]
        return self.testimony.inner is not None and all(check.row.status is Status.MATCH for check in checks)


@dataclass(frozen=True, kw_only=True)
class RunFacts:
    profile: Profile
    run: Run
    device: Examination
    replay: Callable[[], Examination | EtscopeError]  # It is made only if it is needed.
    eager: Sequence[TensorCheck]  # Eager PyTorch's outputs that the graph does not give.
    is_first_run: bool  # Its state is the initial one.
    state_is_known: bool  # Every earlier run showed its tensors, and they followed from its inputs.
    follows_divergence: bool

    @property
    def model(self) -> MethodModel:
        return self.profile.models[self.run.reference.method]

    @property
    def evidence(self) -> Evidence:
        if self.device.testimony.inner:
            return Evidence.TENSORS
        return Evidence.OUTPUTS if self.device.testimony.others else Evidence.EXPORT

    @property
    def needs_replay(self) -> bool:
        """Where the device gave no inner tensors, the replay's stand in: for a first run, and for the first to fail."""
        is_first_to_fail = not self.follows_divergence and any(check.has_diverged for check in self.device.outputs)
        return self.evidence is not Evidence.TENSORS and (self.run.is_detailed or is_first_to_fail)

    @cached_property
    def witness(self) -> Examination:
        """The examination whose inner tensors are shown. It raises the replay's error if nothing can be compared."""
        replay = self.replay() if self.needs_replay else self.device
        if isinstance(replay, EtscopeError) and self.evidence is Evidence.EXPORT:
            raise replay
        return self.device if isinstance(replay, EtscopeError) else replay

    @property
    def is_replayed(self) -> bool:
        return self.witness is not self.device

    @cached_property
    def checks(self) -> list[TensorCheck]:
        """The checks in running order: the inner tensors, and then the outputs from end to end."""
        witness, set_aside = self.witness, set(self._contradicted if self.dispute else ())
        inner = [check for check in witness.inner if check not in set_aside]
        stands_alone = not self.is_replayed or not self.device.outputs
        is_sound = not self.follows_divergence and not any(check.has_diverged for check in inner)
        own_outputs = witness.own_outputs() if stands_alone and is_sound else ()
        return [
            *inner,
            *(check for check in own_outputs if check.row.status is not Status.MATCH),
            *self.eager,
            *self.device.outputs,
        ]

    @cached_property
    def dispute(self) -> TensorCheck | None:
        """The first check where the replay is wrong and the device is not, unless the program's weights cause it."""
        first = next((check for check in self._contradicted if check.has_diverged), None)
        return None if first is None or self.weights(first).differing else first

    @cached_property
    def _contradicted(self) -> list[TensorCheck]:
        """The replay's checks that the device contradicts. A replay counts only where it behaves like the device."""
        witness, outputs = self.witness, self.device.outputs
        if not self.is_replayed:
            calls = {tensor.deciding.row.instruction for tensor in witness.tensors if tensor.refutes_replay}
            return [
                check
                for check in witness.inner
                if check.row.instruction in calls and check.row.origin is TensorOrigin.REPLAY
            ]
        is_right = bool(outputs) and all(check.row.status is Status.MATCH for check in outputs)
        ends_wrong = is_right and not witness.is_sound and any(check.has_diverged for check in witness.own_outputs())
        return witness.inner if ends_wrong else []

    @cached_property
    def excused(self) -> frozenset[TensorCheck]:
        """The device's inner tensors that fail, and that other inputs would explain."""
        inner = set(self.device.inner)
        return frozenset(
            check for check in self.checks if check.has_diverged and check in inner and self._is_excused(check)
        )

    @property
    def first_firm_failure(self) -> TensorCheck | None:
        return next((check for check in self.checks if check.has_diverged and check not in self.excused), None)

    def weights(self, check: TensorCheck) -> WeightComparison:
        return compare_weights(self.profile.capture, self.model, self.run.reference, check)

    def inputs_of(self, check: TensorCheck) -> list[str]:
        return [name for name in self.run.inputs if name in check.roots]

    def buffers_of(self, check: TensorCheck) -> list[str]:
        graph = self.run.reference.graph
        return [name for name in graph.weights if name in check.roots and name not in graph.constants]

    def has_right_inputs(self, check: TensorCheck) -> bool:
        """Whether the device is known to have had the values that this check starts from."""
        logged = self.as_logged(check)
        if check.is_departure or logged is False:
            return check.is_departure
        has_state = not self.buffers_of(check) or self.is_first_run or self.state_is_known
        return self.device.testimony.inputs_are_certain or (has_state and bool(logged or not self.inputs_of(check)))

    def as_logged(self, check: TensorCheck) -> bool | None:
        """Whether a delegate logged the model's inputs as the reference has them; None if it logged no such tensors."""
        collected, instruction = self.device.testimony.inner, check.row.instruction
        inputs = collected.delegate_inputs.get(instruction, ()) if collected and instruction is not None else ()
        logged = [value for value in inputs if isinstance(value, torch.Tensor)]
        given = [value for name in self.inputs_of(check) if isinstance(value := self.run.inputs[name], torch.Tensor)]
        alike = [
            [other for other in logged if (other.dtype, other.shape) == (value.dtype, value.shape)] for value in given
        ]
        if not given or not all(alike):
            return None
        return all(
            any(same_values(value, other) for other in others) for value, others in zip(given, alike, strict=True)
        )

    def fails_on_replay(self, check: TensorCheck) -> bool | None:
        """Whether the program goes wrong there on the reference runtime too; None if it cannot be run there."""
        replay = self.replay()
        if isinstance(replay, EtscopeError):
            return None
        failed = [other for other in (replay.own_outputs() if replay.is_sound else replay.inner) if other.has_diverged]
        return any(other.row.node == check.row.node or not set(check.nodes).isdisjoint(other.nodes) for other in failed)

    def _is_excused(self, check: TensorCheck) -> bool:
        if self.has_right_inputs(check):
            return False
        fails_anyway = self.fails_on_replay(check)
        if fails_anyway is not None:
            return not fails_anyway
        snr_db = check.row.local_snr_db
        return self.as_logged(check) is False or (snr_db is not None and snr_db < UNRELATED_DB)
