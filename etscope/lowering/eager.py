"""What the user's own model returns in eager PyTorch, to hold a program's outputs against."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from .programs import Programs, cloned, operator_name, stored_tensors, writes_in_place


@dataclass(frozen=True, kw_only=True)
class EagerCall:
    """One call of a method, with its values as flat lists."""

    method: str
    inputs: Sequence[Any]
    outputs: Sequence[Any] = ()
    inputs_after: Sequence[Any] = ()  # As the call left them.
    is_random: bool = False


def run_eagerly(
    models: Mapping[str, Any], programs: Programs, calls: Sequence[EagerCall], *, rounds: bool = True
) -> list[EagerCall]:
    """Make the calls in order, from the initial state. Models, inputs and torch's random state stay as they were.

    Args:
        models: What the user gave for each method: a module, or an ExportedProgram.
        programs: Each method's ExportedProgram, which knows how its inputs nest.
        calls: The calls to make, with their inputs.
        rounds: Whether a quantized program rounds its activations, as against only its weights.
    """
    modules = {name: model for name, model in models.items() if isinstance(model, torch.nn.Module)}
    state: dict[int, Any] = {}
    with torch.no_grad(), torch.random.fork_rng(devices=[]), _restoring_buffers(list(modules.values())):
        methods = {
            name: partial(_run_graph, torch.fx.Interpreter if rounds else _Unrounded, program, state)
            for name, program in programs.items()
        }
        copies = _copied_together(modules)
        methods |= {name: partial(_run_module, programs[name], module) for name, module in copies.items()}
        return [_run_call(call, methods[call.method]) for call in calls]


def graph_arguments(program: ExportedProgram, inputs: Sequence[Any], state: dict[int, Any]) -> list[Any]:
    """Return what its graph takes. `state` gains a copy of each stored tensor that may change, by the original's id."""
    stored, given = stored_tensors(program), iter(inputs)
    mutated = {spec.target for spec in program.graph_signature.output_specs}
    in_place = writes_in_place(program.graph.nodes)
    arguments = []
    for spec in program.graph_signature.input_specs:
        value = stored[spec.arg.name] if spec.target else next(given)
        may_change = spec.target in mutated or (in_place and spec.kind.name != "PARAMETER")
        if spec.target and may_change and id(value) not in state:
            state[id(value)] = cloned(value)
        arguments.append(state.get(id(value), value) if spec.target else value)
    return arguments


def _run_call(call: EagerCall, method: Callable[[list[Any]], Any]) -> EagerCall:
    inputs, random_state = cloned(list(call.inputs)), torch.get_rng_state()
    outputs = cloned(pytree.tree_leaves(method(inputs)))  # One may be a buffer, which the next call changes.
    is_random = not torch.equal(random_state, torch.get_rng_state())
    return replace(call, outputs=outputs, inputs_after=inputs, is_random=is_random)


def _run_module(program: ExportedProgram, module: torch.nn.Module, inputs: list[Any]) -> Any:
    args, kwargs = pytree.tree_unflatten(inputs, program.call_spec.in_spec)
    return module(*args, **kwargs)


def _run_graph(interpreter: Any, program: ExportedProgram, state: dict[int, Any], inputs: list[Any]) -> list[Any]:
    """`program.module()` would take seconds to make, and a copy of all the weights."""
    signature = program.graph_signature
    arguments = graph_arguments(program, inputs, state)
    by_name = {
        spec.target or spec.arg.name: value for spec, value in zip(signature.input_specs, arguments, strict=True)
    }
    results = interpreter(program.graph_module).run(*arguments, enable_io_processing=False)
    outputs = []
    for spec, result in zip(signature.output_specs, cloned(list(results)), strict=True):
        if spec.kind.name == "USER_OUTPUT":
            outputs.append(result)
        elif spec.kind.name.endswith("MUTATION"):
            by_name[str(spec.target)].copy_(result)
    return outputs


class _Unrounded(torch.fx.Interpreter):
    def run_node(self, node: torch.fx.Node) -> Any:
        """Skip a quantize or dequantize of floats. Weights are stored as integers, so those are activations."""
        converts = "quantize_" in operator_name(node) and node.all_input_nodes
        first = self.env[node.all_input_nodes[0]] if converts else None
        return first if torch.is_tensor(first) and first.is_floating_point() else super().run_node(node)


def _copied_together(modules: dict[str, torch.nn.Module]) -> dict[str, torch.nn.Module]:
    """Copy the modules, so that the copies share whatever the originals share."""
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
