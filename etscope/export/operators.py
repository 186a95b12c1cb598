"""Find the overload that a program calls for a graph's node: the one that writes into given outputs."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from etscope.etrecord.graph import Graph, Node, Ref
from etscope.runtime.torch_internals import OpOverload, schema_of

# An out variant takes these from its output.
_FACTORY_ARGUMENTS = ("dtype", "layout", "device", "pin_memory")
# ExecuTorch's kernels for these are registered under names that torch alone does not know.
_QUANTIZED_OVERLOADS = {"default": "out", "tensor": "Tensor_out", "dtype": "dtype_out"}


@dataclass(frozen=True, kw_only=True)
class KernelSignature:
    name: str  # "aten::add"
    overload: str
    inputs: tuple[Any, ...]  # torch's description of each argument that is not an output.
    takes_outputs: bool  # False for an operator with no out variant, which is called as it is.
    returns_list: bool


def kernel_for(node: Node, graph: Graph) -> KernelSignature:
    operator = overload_of(node.target)
    other = node.argument("other")
    if isinstance(other, int | float) or (isinstance(other, Ref) and other.name in graph.scalars):
        return _scalar_kernel(operator) or _kernel(operator)
    return _kernel(operator)


@cache
def overload_of(target: str) -> OpOverload:
    namespace, name, overload = target.split(".")
    library = getattr(torch.ops, namespace)
    return getattr(getattr(library, name), overload)


def _overload_name(operator: OpOverload) -> str:
    return schema_of(operator).overload_name or "default"


def _scalar_kernel(operator: OpOverload) -> KernelSignature | None:
    """`x + 2` is traced as add.Tensor; add.Scalar saves making a tensor of the 2."""
    name = _overload_name(operator).replace("Tensor", "Scalar")
    if name not in operator.overloadpacket.overloads():
        return None
    kernel = _kernel(getattr(operator.overloadpacket, name))
    return kernel if kernel.takes_outputs else None


@cache
def _kernel(operator: OpOverload) -> KernelSignature:
    schema = schema_of(operator)
    out_variant = _out_variant(operator)
    overload, inputs = out_variant or (schema.overload_name, schema.arguments)
    return KernelSignature(
        name=schema.name,
        overload=overload,
        inputs=tuple(inputs),
        takes_outputs=out_variant is not None,
        returns_list=any(str(result.type) == "List[Tensor]" for result in schema.returns),
    )


def _out_variant(operator: OpOverload) -> tuple[str, list[Any]] | None:
    """Return the out variant's name and inputs, or None if there is none."""
    schema = schema_of(operator)
    if operator.namespace == "quantized_decomposed" and _overload_name(operator) in _QUANTIZED_OVERLOADS:
        return _QUANTIZED_OVERLOADS[_overload_name(operator)], schema.arguments
    inputs = _inputs(schema)
    without_factory = [arg for arg in inputs if not (arg.kwarg_only and arg.name in _FACTORY_ARGUMENTS)]
    for wanted in (inputs, without_factory):
        for name in operator.overloadpacket.overloads():
            candidate = schema_of(getattr(operator.overloadpacket, name))
            takes_outputs = any(argument.is_out for argument in candidate.arguments)
            if takes_outputs and _names_and_types(_inputs(candidate)) == _names_and_types(wanted):
                return name, _inputs(candidate)
    return None


def _inputs(schema: torch.FunctionSchema) -> list[Any]:
    return [argument for argument in schema.arguments if not argument.is_out]


def _names_and_types(arguments: list[Any]) -> list[tuple[str, str]]:
    return [(argument.name, str(argument.type)) for argument in arguments]
