"""What the runtime needs from torch that has no public form."""

import torch
from torch._ops import OpOverload

__all__ = ["OpOverload", "has_kernel", "is_view", "schema_of"]


def schema_of(operator: OpOverload) -> torch.FunctionSchema:
    return operator._schema


def has_kernel(full_name: str) -> bool:
    """Whether the dispatcher can run `namespace::name.overload`. It cannot run TorchScript's built-ins."""
    return torch._C._dispatch_has_kernel(full_name)


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._is_view()
