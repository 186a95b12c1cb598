"""What is tuned: one float program, after the rewrites, with its dynamic sizes."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram

from etscope.errors import UsageError
from etscope.experiments.tune.samples import Bounds, TuningInputs, first_call, plain_tensors, read_samples
from etscope.export.failures import explaining
from etscope.export.lowering import by_method, export_methods
from etscope.lowering.programs import is_quantization, user_inputs
from etscope.lowering.rewrites import prepared
from etscope.lowering.sizes import Sizes
from etscope.runtime.signature import flatten
from etscope.support.wording import listed
from etscope.workflows.factory import UserModel


@dataclass(frozen=True, kw_only=True)
class TunableModel:
    method: str
    model: Any  # The user's module or ExportedProgram, whose outputs every plan is held to.
    original: ExportedProgram
    program: ExportedProgram  # Functional, and rewritten.
    bounds: Bounds
    samples: TuningInputs
    notes: list[str]


def subject_of(given: UserModel, inputs: Any, dynamic_shapes: Any, name: str) -> TunableModel:
    methods = given.model if isinstance(given.model, Mapping) else {"forward": given.model}
    if len(methods) != 1:
        raise UsageError(name, f"tune takes one method, and this has {len(methods)}", "Tune each by itself.")
    ((method, model),) = methods.items()
    example: Any
    if isinstance(model, ExportedProgram):
        original, example = model, flatten(model.example_inputs)
        names = [node.name for node in user_inputs(model)]
    else:
        model = _in_eval_mode(model, name)
        names = list(inspect.signature(model.forward).parameters)
        example = by_method(given.model, given.inputs).get(method)
        example = first_call(inputs) if example is None else plain_tensors(example)
        original = export_methods(model, example, None, dynamic_shapes, keep_layouts=True)["forward"]
    if any(map(is_quantization, original.graph.nodes)):
        raise UsageError(name, "it is quantized already", "Give tune the model as it is before that.")
    sizes = Sizes(original, flatten(original.example_inputs))
    bounds = [sizes.bounds(node) for node in user_inputs(original)]
    samples = read_samples(inputs, example, names, bounds)
    with explaining(name, "rewriting it"):
        program, changes = prepared(original)
    applied = listed((change.rewrite for change in changes), most=20)
    notes = [f"Every candidate has these rewrites of `etscope fix`: {applied}."] if changes else []
    return TunableModel(
        method=method, model=model, original=original, program=program, bounds=bounds, samples=samples, notes=notes
    )


def _in_eval_mode(model: Any, name: str) -> torch.nn.Module:
    if not isinstance(model, torch.nn.Module):
        cause = f"tune needs a float nn.Module or ExportedProgram, and this is a {type(model).__name__}"
        raise UsageError(name, cause, "Give it the model as it is before quantization and lowering.")
    is_training = not isinstance(model, torch.fx.GraphModule) and any(module.training for module in model.modules())
    return copy.deepcopy(model).eval() if is_training else model
