"""The inputs to tune on: half to calibrate and plan with, and half held out to measure with."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, repeat
from typing import Any

import torch

from etscope.capture.calls import name_of, read_calls
from etscope.errors import UsageError
from etscope.support.caller import hint, option
from etscope.support.wording import counted
from etscope.targets.arranging import Slot, arrange
from etscope.targets.values import as_data
from etscope.tensors.data import TensorData, type_of
from etscope.tensors.torch_bridge import to_torch

Call = tuple[torch.Tensor, ...]
Bounds = Sequence[Mapping[int, tuple[int, int]]]  # For each input, the range of each dynamic dimension.
_FEW = 16


@dataclass(frozen=True, kw_only=True)
class TuningInputs:
    calls: list[Call]

    @property
    def calibration(self) -> list[int]:
        return list(range(0, len(self.calls), 2))

    @property
    def held_out(self) -> list[int]:
        """Return the places of the calls to measure with. A lone input also serves for calibration."""
        return list(range(1, len(self.calls), 2)) or [0]

    @cached_property
    def can_calibrate(self) -> bool:
        """Whether some input is left that would show ranges to be too narrow."""
        known = [self.calls[number] for number in self.calibration]
        measured = (self.calls[number] for number in self.held_out)
        return not all(any(all(map(torch.equal, call, other)) for other in known) for call in measured)

    def notes(self) -> list[str]:
        more = _more_inputs()
        if not self.can_calibrate:
            return [f"No input is held out, so static int8 is not tried, and the floor holds on no other. {more}"]
        note = (
            f"{len(self.calibration)} inputs were for calibration, and {len(self.held_out)} were held out to measure."
        )
        return [f"{note} That is too few to trust. {more}" if len(self.calls) < _FEW else note]


def first_call(inputs: Any) -> Call:
    """Return the first call, to export with if the model comes with no example."""
    if inputs is None:
        raise UsageError(option("inputs"), "there are no inputs to tune on", "Pass a list of tuples of tensors.")
    given = next(iter(read_calls(inputs).values())).inputs
    return tuple(_tensors(arrange(given, [], name_of(inputs)), name_of(inputs)))


def read_samples(inputs: Any, example: Any, names: Sequence[str], bounds: Bounds = ()) -> TuningInputs:
    """`inputs` is whatever `read_calls` takes. Its tensors may hold many calls, one after another along the first axis.

    `example` gives the shapes, but for the dimensions in `bounds`. `names` are those of the model's arguments.
    """
    source = plain_tensors(example) if inputs is None else inputs
    subject = name_of(source)
    given = [call.inputs for call in read_calls(source).values()]
    first = _tensors(list(plain_tensors(example)), subject)
    slots = [
        Slot(name=names[place].lower() if place < len(names) else None, type=type_of(tensor))
        for place, tensor in enumerate(first)
    ]
    calls: list[Call] = []
    for values in given:
        tensors = _tensors(arrange(values, slots, subject), subject)
        if not tensors or len(tensors) % len(first):
            cause = f"a call has {counted(len(tensors), 'tensor')}, and the model takes {len(first)}"
            raise UsageError(subject, cause, "Save the model's inputs, in order.")
        for start in range(0, len(tensors), len(first)):
            given_call = tensors[start : start + len(first)]
            resize = partial(_resized_like, is_one_of_many=len(given) > 1)
            like = map(resize, first, given_call, chain(bounds, repeat({})))
            calls += _unstacked(given_call, list(like), subject)
    if all(map(_is_placeholder, calls)):
        cause = "the inputs are placeholders, each all of one value, on which any plan could seem accurate"
        raise UsageError(subject, cause, _more_inputs())
    return TuningInputs(calls=calls)


def _is_placeholder(call: Call) -> bool:
    """Whether each tensor is all of one value, as an exporter's examples are. A lone number may well be real."""
    return any(tensor.numel() > 1 for tensor in call) and all(len(tensor.unique()) <= 1 for tensor in call)


def _more_inputs() -> str:
    return f"Give {_FEW} or more real ones{hint(' with {inputs}')}."


def plain_tensors(example: Any) -> Call:
    values = tuple(example) if isinstance(example, list | tuple) else (example,)
    if not all(map(torch.is_tensor, values)):
        remedy = "Wrap the model in a module that takes only tensors."
        raise UsageError("the model", "tune needs inputs that are a plain tuple of tensors", remedy)
    return values


def _tensors(values: list[Any], subject: str) -> list[torch.Tensor]:
    data = as_data(values)
    if not data or not all(isinstance(value, TensorData) for value in data):
        raise UsageError(subject, "tune needs inputs that are all tensors", "Save them with numpy or torch.")
    return [to_torch(value).clone() for value in data]


def _resized_like(
    example: torch.Tensor, given: torch.Tensor, bounds: Mapping[int, tuple[int, int]], *, is_one_of_many: bool
) -> torch.Tensor:
    """Resize the example to the given sizes where those may vary. A lone array's first axis counts its calls."""
    sizes = list(example.shape)
    for axis, (least, largest) in bounds.items():
        from_end = len(sizes) - axis
        if from_end <= given.dim() and least <= given.shape[-from_end] <= largest and (axis or is_one_of_many):
            sizes[axis] = given.shape[-from_end]
    return example.new_empty(sizes)


def _unstacked(tensors: Sequence[torch.Tensor], like: Sequence[torch.Tensor], subject: str) -> Iterator[Call]:
    columns = []
    for position, (given, wanted) in enumerate(zip(tensors, like, strict=True)):
        is_stacked = given.shape[1:] in (wanted.shape, wanted.shape[1:]) and given.numel() % max(wanted.numel(), 1) == 0
        if not (is_stacked and given.numel()) or given.is_floating_point() != wanted.is_floating_point():
            cause = f"input {position} is {type_of(given)}, and the model is exported for {type_of(wanted)}"
            remedy = "Give every call the same shapes and types, or export with dynamic shapes."
            raise UsageError(subject, cause, remedy)
        if given.is_floating_point() and given.isnan().any():
            raise UsageError(subject, f"input {position} holds NaN", "Leave that call out.")
        columns.append(given.to(wanted.dtype).reshape(-1, *wanted.shape).clone())
    if len({len(column) for column in columns}) > 1:
        raise UsageError(subject, "its tensors hold different numbers of calls", "Stack the same number of each.")
    return (tuple(tensor.clone() for tensor in call) for call in zip(*columns, strict=True))
