"""From a module to a Graph of core ATen operators that copy and never alias, as ExecuTorch's kernels do."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram

from etscope.errors import ExportError
from etscope.etrecord.graph import Graph, Port
from etscope.export.converting import convert, finite_bound
from etscope.export.failures import explaining
from etscope.ops import kinds
from etscope.ops.names import OpName
from etscope.runtime.torch_internals import OpOverload, get_decompositions, pytree

# ExecuTorch has kernels for these, and decomposing them gives many slow ones.
_KEPT_WHOLE = (torch.ops.aten.upsample_bilinear2d.vec, torch.ops.aten.upsample_nearest2d.vec)
# torch keeps these whole, and ExecuTorch has no kernel for them.
_ALSO_DECOMPOSED = (torch.ops.aten.linalg_vector_norm.default,)
# The kinds of port that a record names otherwise than torch does.
_PORT_KINDS = {"constant_tensor": "tensor_constant", "parameter_mutation": "buffer_mutation"}
_UNSUPPORTED_PORTS = ("custom_obj", "token")

Example = tuple[tuple[Any, ...], dict[str, Any]]  # Positional and keyword inputs.


@dataclass(frozen=True, kw_only=True)
class TracedMethod:
    graph: Graph
    tensors: dict[str, torch.Tensor]  # Parameters, buffers and constants, by their names in the module.
    example_inputs: Example
    ranges: dict[str, tuple[int | None, int | None]]  # The lowest and highest value of each size symbol.
    structure: tuple[str, str] | None  # How the inputs and the outputs nest.


def export_module(
    name: str, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any, *, keep_layouts: bool
) -> ExportedProgram:
    if isinstance(model, ExportedProgram):
        return model
    if not isinstance(model, torch.nn.Module):
        remedy = "Pass an nn.Module, an ExportedProgram, or a dict of them by method name."
        raise ExportError(name, f"a {type(model).__name__} cannot be exported", remedy)
    # A program's inputs are dense and separate, so the examples must be too.
    layout = torch.preserve_format if keep_layouts else torch.contiguous_format
    args, kwargs = pytree.tree_map_only(torch.Tensor, lambda value: value.clone(memory_format=layout), (args, kwargs))
    with explaining(name, "torch.export"):
        return torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)


def trace(name: str, exported: ExportedProgram, *, decompose: bool = True, kept: Collection[Any] = ()) -> TracedMethod:
    """`kept` are operators to leave whole."""
    if any(_is_delegate_call(node.target) for node in exported.graph.nodes):
        cause = "this program is already delegated, and a region cannot be delegated twice"
        raise ExportError(name, cause, "Lower the original module.")
    if decompose:
        exported = _decomposed(name, exported, kept)
    graph = convert(name, exported, edge=decompose)
    graph.inputs = _described(graph.inputs, exported.graph_signature.input_specs)
    graph.outputs = _described(graph.outputs, exported.graph_signature.output_specs)
    for port in graph.inputs:
        if port.kind in _UNSUPPORTED_PORTS:
            cause = f"it takes a {port.kind}, which a program cannot hold"
            raise ExportError(name, cause, "Remove script objects and ops with side effects.")
    stored = exported.state_dict | exported.constants
    ranges = {
        str(symbol): (finite_bound(bounds.lower), finite_bound(bounds.upper))
        for symbol, bounds in exported.range_constraints.items()
    }
    return TracedMethod(
        graph=graph,
        tensors={port.target: stored[port.target].detach() for port in graph.inputs if port.target},
        example_inputs=exported.example_inputs or ((), {}),
        ranges=ranges,
        structure=_structure(exported),
    )


def _is_delegate_call(target: Any) -> bool:
    """ExecuTorch's `call_delegate` is no OpOverload, as a user's `mylib::call_delegate` would be."""
    return not isinstance(target, OpOverload) and "call_delegate" in str(target)


def quantization_operators(exported: ExportedProgram) -> set[OpOverload]:
    """Return the torchao quantization operators that it uses, which decompose into plain arithmetic."""
    operators = {node.target for node in exported.graph.nodes if isinstance(node.target, OpOverload)}
    return {op for op in operators if op.namespace == "torchao" and OpName.parse(op.name()) in kinds.QUANTIZATION}


def _decomposed(name: str, exported: ExportedProgram, kept: Collection[Any]) -> ExportedProgram:
    table = torch.export.default_decompositions()
    for operator in (*_KEPT_WHOLE, *kept):
        table.pop(operator, None)
    table.update(get_decompositions(_ALSO_DECOMPOSED))
    with explaining(name, "decomposing it"), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        return exported.run_decompositions(table)


def _described(ports: list[Port], specs: list[Any]) -> list[Port]:
    """Return the ports with the kinds and targets that torch's signature gives them."""
    described = []
    for port, spec in zip(ports, specs, strict=True):
        kind = spec.kind.name.lower()
        described.append(Port(_PORT_KINDS.get(kind, kind), port.value, spec.target or ""))
    return described


def _structure(exported: ExportedProgram) -> tuple[str, str] | None:
    try:
        return pytree.treespec_dumps(exported.call_spec.in_spec), pytree.treespec_dumps(exported.call_spec.out_spec)
    except NotImplementedError:  # A container with no serialised name; the flat graph is whole without it.
        return None
