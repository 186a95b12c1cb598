"""All that etscope needs from torch that has no public form, so that a new torch breaks one file."""

import torch
from torch._decomp import get_decompositions
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses import FakeTensorMode
from torch.utils import _pytree as pytree

__all__ = [
    "FakeTensorMode",
    "HigherOrderOperator",
    "OpOverload",
    "base_of",
    "get_decompositions",
    "has_kernel",
    "is_view",
    "private_operator",
    "pytree",
    "runs_on_cpu",
    "schema_of",
]


def schema_of(operator: OpOverload) -> torch.FunctionSchema:
    return operator._schema


def has_kernel(full_name: str) -> bool:
    """Whether the dispatcher can run `namespace::name.overload`. It cannot run TorchScript's built-ins."""
    return torch._C._dispatch_has_kernel(full_name)


def runs_on_cpu(operator: OpOverload) -> bool:
    """Return False for one that is only declared, as the out variant that ExecuTorch's exporter asks for often is."""
    keys = ("CPU", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional", "CompositeImplicitAutograd")
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key) for key in keys)


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._is_view()


def base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """Return the tensor that this is a view of."""
    return tensor._base


def private_operator(namespace: str, name: str) -> OpOverloadPacket:
    """Return one of torch's own kernels, for a built-in backend. Never pass a name that came from a file."""
    return getattr(getattr(torch.ops, namespace), name)
