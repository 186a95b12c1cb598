"""How a method's delegates compute, where that is not as the graph says."""

from collections.abc import Iterable

from etscope.backends.events import Arithmetic
from etscope.inspector.attribution.delegates import event_reader
from etscope.inspector.attribution.model import MethodModel
from etscope.program.model import DelegateCall


def arithmetic_of(model: MethodModel, instructions: Iterable[int]) -> Arithmetic:
    """The loosest of these delegate calls'."""
    found = [
        event_reader(model.maps.delegates[number].backend, model.extensions).arithmetic(_compile_specs(model, number))
        for number in instructions
    ]
    return Arithmetic(
        is_half=any(each.is_half for each in found),
        may_be_half=any(each.may_be_half for each in found),
        rounds_anew=any(each.rounds_anew for each in found),
    )


def _compile_specs(model: MethodModel, number: int) -> dict[str, bytes] | None:
    if model.method is None:
        return None
    call = model.method.instructions[number]
    assert isinstance(call, DelegateCall)  # Or the record would have been refused.
    return model.method.delegates[call.delegate].compile_specs
