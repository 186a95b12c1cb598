"""Find the overload that a program calls for a graph's node: the one that writes into given outputs."""

from functools import cache
from typing import Any

import torch

from etscope.etrecord.graph import Graph, Node, Ref

_FACTORY_ARGUMENTS = ("dtype", "layout", "device", "pin_memory")
# ExecuTorch's kernels for these are registered under names that torch alone does not know.
_QUANTIZED_OVERLOADS = {"default": "out", "tensor": "Tensor_out", "dtype": "dtype_out"}


@cache
def overload_of(target: str) -> Any:
    namespace, name, overload = target.split(".")
    return getattr(getattr(getattr(torch.ops, namespace), name), overload)


def with_scalar_operand(node: Node, graph: Graph) -> Any:
    """`x + 2` is traced as add.Tensor; add.Scalar saves making a tensor of the 2."""
    operator, other = overload_of(node.target), node.argument("other")
    if isinstance(other, int | float) or (isinstance(other, Ref) and other.name in graph.scalars):
        name = operator._overloadname.replace("Tensor", "Scalar")
        if name in operator.overloadpacket.overloads() and out_overload(getattr(operator.overloadpacket, name)):
            return getattr(operator.overloadpacket, name)
    return operator


@cache
def out_overload(operator: Any) -> tuple[str, tuple[Any, ...]] | None:
    """The out variant's name and its input arguments, or None if there is none."""

    def inputs(schema: Any, ignored: tuple[str, ...]) -> list[tuple[str, str]]:
        return [
            (each.name, str(each.type))
            for each in schema.arguments
            if not each.is_out and not (each.kwarg_only and each.name in ignored)
        ]

    if operator.namespace == "quantized_decomposed" and operator._overloadname in _QUANTIZED_OVERLOADS:
        return _QUANTIZED_OVERLOADS[operator._overloadname], tuple(operator._schema.arguments)
    for ignored in ((), _FACTORY_ARGUMENTS):
        for name in operator.overloadpacket.overloads():
            schema = getattr(operator.overloadpacket, name)._schema
            if any(each.is_out for each in schema.arguments) and inputs(schema, ()) == inputs(
                operator._schema, ignored
            ):
                return name, tuple(each for each in schema.arguments if not each.is_out)
    return None
