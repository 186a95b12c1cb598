"""Tell a wrong layer from wrong inputs. A trace does not log a model's inputs, so the reference's may be others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from etscope.inspector.numerics.checks import Check
from etscope.inspector.numerics.result import Origin, Status
from etscope.inspector.numerics.runs import Run, same_values
from etscope.inspector.numerics.showing import Shown

UNRELATED_DB = 10.0  # Results of other inputs are below this; a wrong layer's seldom are.


@dataclass(frozen=True, kw_only=True)
class InputDoubt:
    run: Run
    shown: Shown
    state_is_known: bool
    is_first_run: bool  # Its state is the initial one.
    on_replay: Callable[[], Sequence[Check] | None]

    def settled(self, checks: list[Check]) -> list[Check]:
        """With `inputs_differ` for each failure that other inputs explain, and then with no accumulated errors."""
        if self.shown.origin is not Origin.DEVICE:
            return checks
        excused = [check.has_diverged and self._is_excused(check) for check in checks]
        if not any(excused):
            return checks
        marked = [
            check.changed(status=Status.INPUTS_DIFFER, local_snr_db=None) if is_excused else check
            for check, is_excused in zip(checks, excused, strict=True)
        ]
        return [check.without_accumulated_error() for check in marked]

    def inputs_of(self, check: Check) -> list[str]:
        return [name for name in self.run.inputs if name in check.roots]

    def buffers_of(self, check: Check) -> list[str]:
        reference = self.run.reference
        weights = reference.graph.weights
        return [name for name in weights if name in check.roots and name not in reference.graph.constants]

    def has_right_inputs(self, check: Check) -> bool:
        """Whether the device is known to have had the values that this check starts from."""
        if check.is_departure:
            return True
        logged = self.as_logged(check)
        if logged is False:
            return False
        if self.shown.inputs_are_certain:
            return True
        has_state = not self.buffers_of(check) or self.is_first_run or self.state_is_known
        return has_state and (logged or not self.inputs_of(check))

    def as_logged(self, check: Check) -> bool | None:
        """Whether a delegate logged the model's inputs as the reference has them; None if it logged no such tensors."""
        inputs = self.shown.inner.delegate_inputs.get(
            check.row.instruction if check.row.instruction is not None else -1
        )
        logged = [each for each in inputs or () if isinstance(each, torch.Tensor)]
        given = [self.run.inputs[name] for name in self.inputs_of(check)]
        given = [each for each in given if isinstance(each, torch.Tensor)]
        if not given or not all(any(_is_alike(each, value) for each in logged) for value in given):
            return None
        return all(any(same_values(value, each) for each in logged if _is_alike(each, value)) for value in given)

    def fails_on_replay(self, check: Check) -> bool | None:
        """Whether the program goes wrong there on the reference runtime too; None if it cannot be run there."""
        if check.row.origin is Origin.REPLAY and self.shown.origin is Origin.REPLAY:
            return True
        replayed = self.on_replay()
        if replayed is None:
            return None
        nodes = set(check.nodes)
        return any(
            each.has_diverged and (each.row.node == check.row.node or nodes & set(each.nodes)) for each in replayed
        )

    def _is_excused(self, check: Check) -> bool:
        if self.has_right_inputs(check):
            return False
        fails_anyway = self.fails_on_replay(check)
        if fails_anyway is not None:
            return not fails_anyway
        snr_db = check.row.local_snr_db
        return self.as_logged(check) is False or (snr_db is not None and snr_db < UNRELATED_DB)


def _is_alike(logged: torch.Tensor, given: torch.Tensor) -> bool:
    return logged.dtype == given.dtype and logged.shape == given.shape
