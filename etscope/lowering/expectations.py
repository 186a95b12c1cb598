"""The calls that a program is checked on, with eager PyTorch's outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .eager import EagerCall, run_eagerly
from .failures import describe
from .programs import Programs, cloned, writes_in_place
from .sizes import ResizedInputs, Shape, Sizes

_FURTHER_TURNS = 4
_RANDOM = "the model draws random numbers; if it has dropout, call .eval()"


@dataclass(frozen=True, eq=False, kw_only=True)
class SizedCall:
    """A first call, on inputs of another size than the example's."""

    method: str
    shapes: list[Shape]
    call: EagerCall | None  # With its outputs.
    problem: str = ""  # Why there is no call.


@dataclass(frozen=True, kw_only=True)
class Expectations:
    examples: Sequence[EagerCall]  # One for each method that has inputs to run on.
    calls: Sequence[EagerCall] = ()  # The examples with their outputs, run twice if there may be state.
    problem: str = ""  # Why there are no outputs.
    sized: Sequence[SizedCall] = ()

    @property
    def has_failed(self) -> bool:
        return self.problem not in ("", _RANDOM)


def example_calls(programs: Programs) -> list[EagerCall]:
    """Return a call of each method on the inputs that it was traced with."""
    examples = {method: program.example_inputs for method, program in programs.items() if program.example_inputs}
    return [EagerCall(method=method, inputs=cloned(pytree.tree_leaves(inputs))) for method, inputs in examples.items()]


def expect(models: Mapping[str, Any], programs: Programs, examples: Sequence[EagerCall]) -> Expectations:
    """Call it before lowering, since a pass may change the weights in place."""
    turns = 2 if any(map(_may_have_state, programs.values())) else 1
    try:
        calls = run_eagerly(models, programs, [*examples] * turns)
    except Exception as error:
        return Expectations(examples=examples, problem=f"running the model raised {describe(error).reason}")
    if any(call.is_random for call in calls):
        return Expectations(examples=examples, problem=_RANDOM)
    sized = [
        _sized_call(models, programs, example.method, resized)
        for example in examples
        for resized in Sizes(programs[example.method], example.inputs).resized()
    ]
    return Expectations(examples=examples, calls=calls, sized=sized)


def further_calls(programs: Programs, expectations: Expectations) -> list[EagerCall]:
    """The same inputs again would write the same place of a cache, so positions move on, and other inputs vary."""
    if len(expectations.calls) <= len(expectations.examples):
        return []
    calls = [
        replace(call, inputs=[_moved_on(value, turn) for value in call.inputs])
        for turn in range(_FURTHER_TURNS)
        for call in expectations.examples
    ]
    try:
        return run_eagerly(programs, programs, calls)
    except Exception:
        return []


def _moved_on(value: Any, turn: int) -> Any:
    if not torch.is_tensor(value) or value.dtype == torch.bool:
        return value
    if value.is_floating_point():
        return value.roll(turn, -1) if value.dim() else value
    return value + turn * value.numel() if value.dim() <= 1 else value.roll(turn, -1)


def _may_have_state(program: Any) -> bool:
    return bool(program.graph_signature.buffers_to_mutate) or writes_in_place(program.graph.nodes)


def _sized_call(models: Mapping[str, Any], programs: Programs, method: str, resized: ResizedInputs) -> SizedCall:
    call, problem = None, "a tensor would have over 500 million elements"
    if resized.inputs is not None:
        try:
            (call,), problem = run_eagerly(models, programs, [EagerCall(method=method, inputs=resized.inputs)]), ""
        except Exception as error:
            problem = f"the model refuses those made from the example ({describe(error).reason})"
    return SizedCall(method=method, shapes=resized.shapes, call=call, problem=problem)
