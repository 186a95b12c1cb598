"""What the user's own model returns, to hold a program's outputs against."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from typing import Any

import torch

from etscope.capture.calls import SavedCall, encode_calls
from etscope.files.blob import Blob
from etscope.program.dataflow import changed_inputs
from etscope.program.model import Program
from etscope.runtime.signature import flatten
from etscope.runtime.torch_internals import pytree
from etscope.targets.capturing import Step
from etscope.targets.values import as_data


@dataclass(frozen=True, kw_only=True)
class EagerCall:
    """Values are flat, and tensors are TensorData."""

    method: str
    outputs: list[Any]
    inputs_after: list[Any]  # As the call left them.
    is_random: bool


def run_eagerly(models: Mapping[str, Any], exported: Mapping[str, Any], steps: Sequence[Step]) -> list[EagerCall]:
    """Make the calls in order, on a copy of the models. These, the inputs and torch's random state stay as they were.

    Args:
        models: What the user gave for each method: a module, or an ExportedProgram.
        exported: Each method's ExportedProgram, which knows how its inputs nest.
        steps: The calls.
    """
    modules = {name: each if isinstance(each, torch.nn.Module) else each.module() for name, each in models.items()}
    with torch.no_grad(), torch.random.fork_rng(devices=[]), _restoring_buffers(list(modules.values())):
        copies = _copied_together(modules)
        return [_call(copies[step.method], exported[step.method], step) for step in steps]


def eager_file(
    models: Mapping[str, Any], exported: Mapping[str, Any], steps: Sequence[Step], program: Program
) -> tuple[Blob | None, list[str]]:
    """The outputs of `run_eagerly`, laid out as the program's; or no file, and a note that says why."""
    try:
        calls = run_eagerly(models, exported, steps)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        return _not_saved(f"copying and running the model raised {type(error).__name__}: {reason}")
    if any(call.is_random for call in calls):
        return _not_saved("the model draws random numbers; if it has dropout, call .eval()")
    changed = {name: changed_inputs(program.methods[name]) for name in {call.method for call in calls}}
    saved = [
        SavedCall(call.method, outputs=[*compress(call.inputs_after, changed[call.method]), *call.outputs])
        for call in calls
    ]
    for call, each in zip(calls, saved, strict=True):
        count = len(program.methods[call.method].outputs)
        if len(each.outputs) != count:
            return _not_saved(
                f"the model gave {len(each.outputs)} outputs, and the program's {call.method} has {count}"
            )
    return encode_calls(saved), []


def _not_saved(reason: str) -> tuple[None, list[str]]:
    return None, [f"Eager PyTorch's outputs were not saved, so numerics cannot check the export itself: {reason}."]


def _call(module: Any, exported: Any, step: Step) -> EagerCall:
    inputs = _cloned(flatten(step.inputs))
    args, kwargs = pytree.tree_unflatten(inputs, exported.call_spec.in_spec)
    random_state = torch.get_rng_state()
    outputs = _cloned(flatten(module(*args, **kwargs)))  # One may be a buffer, which the next call changes.
    return EagerCall(
        method=step.method,
        outputs=as_data(outputs),
        inputs_after=as_data(inputs),
        is_random=not torch.equal(random_state, torch.get_rng_state()),
    )


def _cloned(values: list[Any]) -> list[Any]:
    return [value.detach().clone() if isinstance(value, torch.Tensor) else value for value in values]


def _copied_together(modules: dict[str, torch.nn.Module]) -> dict[str, torch.nn.Module]:
    """The copies share with each other what the modules do."""
    # Torch refuses to copy a tensor that has a history, such as the weight that `weight_norm` keeps as an attribute.
    attributes = (value for module in modules.values() for part in module.modules() for value in vars(part).values())
    derived = (value for value in attributes if isinstance(value, torch.Tensor) and not value.is_leaf)
    return copy.deepcopy(modules, memo={id(value): value.detach().clone() for value in derived})


@contextmanager
def _restoring_buffers(modules: list[torch.nn.Module]) -> Iterator[None]:
    """Functions are not copied, so a copy's lambda or hook may still reach the original."""
    before = {buffer: buffer.clone() for module in modules for buffer in module.buffers()}
    try:
        yield
    finally:
        for buffer, contents in before.items():
            if type(buffer) is torch.Tensor and not buffer.is_inference():
                buffer.data.copy_(contents)
