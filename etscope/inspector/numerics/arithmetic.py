"""How a method's delegates compute, where that is not as the graph says."""

from collections.abc import Iterable

from etscope.backends.events import Arithmetic
from etscope.inspector.attribution.delegates import event_reader
from etscope.inspector.attribution.model import MethodModel
from etscope.program.model import DelegateCall


def arithmetic_of(model: MethodModel, instructions: Iterable[int]) -> Arithmetic:
    """Return the loosest arithmetic among these delegate calls."""
    calls = [
        event_reader(model.maps.delegates[number].backend, model.extensions).arithmetic(_compile_specs(model, number))
        for number in instructions
    ]
    return Arithmetic(
        is_half=any(call.is_half for call in calls),
        may_be_half=any(call.may_be_half for call in calls),
        rounds_anew=any(call.rounds_anew for call in calls),
    )


def _compile_specs(model: MethodModel, number: int) -> dict[str, bytes] | None:
    if model.method is None:
        return None
    call = model.method.instructions[number]
    assert isinstance(call, DelegateCall)  # Or the record would have been refused.
    return model.method.delegates[call.delegate].compile_specs
