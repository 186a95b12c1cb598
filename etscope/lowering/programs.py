"""Small facts about an ExportedProgram, and a copy of one that shares its weights."""

import copy
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils import _pytree as pytree

Programs = Mapping[str, ExportedProgram]  # By method.


def by_method(programs: Any) -> dict[str, ExportedProgram]:
    return dict(programs) if isinstance(programs, Mapping) else {"forward": programs}


def stored_tensors(program: ExportedProgram) -> dict[str, Any]:
    """Return its parameters, buffers and constants, by the names of their placeholders."""
    stored = program.state_dict | program.constants
    return {spec.arg.name: stored[spec.target] for spec in program.graph_signature.input_specs if spec.target}


def user_inputs(program: ExportedProgram) -> list[Node]:
    specs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    return [node for node, spec in specs if spec.kind.name == "USER_INPUT"]


def user_outputs(program: ExportedProgram) -> list[Any]:
    specs = zip(program.graph.output_node().args[0], program.graph_signature.output_specs, strict=True)
    return [value for value, spec in specs if spec.kind.name == "USER_OUTPUT"]


def writes_in_place(nodes: Iterable[Node]) -> bool:
    """A block such as `torch.no_grad()` is a graph of its own, which may do so too."""
    return any(
        isinstance(node.target, torch._ops.HigherOrderOperator)
        or (isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable)
        for node in nodes
    )


def operator_name(node: Node) -> str:
    """Return a name like `aten::add` for an operator of torch or ExecuTorch, and otherwise the function's own name."""
    name = getattr(node.target, "name", None)
    return name().partition(".")[0] if callable(name) else getattr(node.target, "__name__", str(node.target))


def is_quantization(node: Node) -> bool:
    name = operator_name(node)
    return "quantize_" in name or "choose_qparams" in name


def cloned(values: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), values)


def copied(program: ExportedProgram) -> ExportedProgram:
    """Copy the graph and the tables, which a pass may change, and share the weights."""
    shared = {id(tensor): tensor for tensor in (program.state_dict | program.constants).values()}
    # Torch refuses to copy an input that has a history, and a view would drag its whole storage into a record.
    shared[id(program.example_inputs)] = cloned(program.example_inputs)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Torch's own classes warn as they are copied.
        twin = copy.deepcopy(program, shared)
    # Copying a graph renames a node such as `input`, which the signature still knows by that name.
    for original, node in zip(program.graph.nodes, twin.graph.nodes, strict=True):
        node.name = original.name
    twin.graph_module.recompile()
    return twin
