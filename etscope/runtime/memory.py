"""A loaded method's values, with every planned tensor at its own offset in an arena."""

import mmap
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from etscope.program.model import LiteralList, Method, Placement, Tensor, Value, ValueList
from etscope.program.state import SHARED_ARENA
from etscope.runtime.torch_internals import base_of
from etscope.tensors.data import dense_strides
from etscope.tensors.torch_bridge import over_bytes, to_torch, torch_dtype


@dataclass
class SharedArena:
    """The state that several methods of one program use. The first to be loaded allocates it."""

    size: int

    @cached_property
    def memory(self) -> memoryview:
        return _allocate(self.size)


class Memory:
    """`values[i]` is value i as it is now. Raises ValueError for a plan or weights that do not fit."""

    def __init__(self, method: Method, external: Mapping[str, memoryview], shared: SharedArena | None = None) -> None:
        self._specs = method.values
        self._external = external
        self._arenas = [
            shared.memory if shared and number == SHARED_ARENA else _allocate(size)
            for number, size in enumerate(method.arena_sizes)
        ]
        self._slots: dict[int, torch.Tensor] = {}  # Each planned tensor's part of its arena, flat.
        self.values: list[Any] = [self._create(index, spec) for index, spec in enumerate(method.values)]

    def read(self, index: int) -> Any:
        """Return the value, with the items of a list looked up."""
        spec = self._specs[index]
        if isinstance(spec, ValueList):
            return [None if item < 0 else self.values[item] for item in spec.items]
        return self.values[index]

    def is_pinned(self, index: int) -> bool:
        """Whether the tensor is always the same object: planned, and of one shape."""
        spec = self._specs[index]
        return isinstance(spec, Tensor) and index in self._slots and not spec.dynamic

    def store(self, index: int, result: Any) -> None:
        """Put a result where the plan says, in the planned dtype and dimension order."""
        spec = self._specs[index]
        if not isinstance(spec, Tensor):
            if isinstance(result, torch.Tensor) or isinstance(spec, ValueList):
                raise ValueError("the program has no tensor where this result is one")
            self.values[index] = result
            return
        slot = self._slots.get(index)
        current = self.values[index]
        if slot is None:
            self.values[index] = result.to(torch_dtype(spec.dtype), copy=True)
        elif result.shape == current.shape and base_of(current) is slot:
            current.copy_(result)
        else:
            self.values[index] = self.resized(index, tuple(result.shape)).copy_(result)

    def hold(self, index: int, result: Any) -> None:
        """Keep a result outside the plan, whose slot for it is reused in every run."""
        self._slots.pop(index, None)
        self.values[index] = result

    def follow(self, view: int, base: int) -> None:
        """A view that only the plan ties to its base must go where the base went, if that is held."""
        if base not in self._slots and view in self._slots:
            self.hold(view, self.values[base].reshape(self.values[view].shape))

    def resized(self, index: int, shape: tuple[int, ...]) -> torch.Tensor:
        """Return a view of a planned tensor's slot, in this shape."""
        spec = self._specs[index]
        slot = self._slots[index]
        assert isinstance(spec, Tensor)
        size = torch.Size(shape).numel()
        shape_is_allowed = spec.dynamic or shape == spec.shape or size == 0
        if size > slot.numel() or not shape_is_allowed:
            raise ValueError(f"the result has shape {list(shape)}, and the program planned {spec.type}")
        dim_order = spec.dim_order if len(shape) == len(spec.shape) else None
        return slot.as_strided(shape, dense_strides(shape, dim_order))

    def _create(self, index: int, spec: Value) -> Any:
        if not isinstance(spec, Tensor):
            return list(spec.items) if isinstance(spec, LiteralList) else spec
        data = self._external[spec.name] if spec.external else spec.data
        if spec.placement is None:
            return _unplanned(spec, data)
        self._slots[index] = self._slot(spec, spec.placement)
        tensor = self.resized(index, spec.shape)
        if data is not None:
            tensor.copy_(to_torch(spec.over(data)))
        return tensor

    def _slot(self, spec: Tensor, placement: Placement) -> torch.Tensor:
        arena = placement.arena
        start = placement.offset
        end = start + spec.type.nbytes
        if arena >= len(self._arenas) or end > len(self._arenas[arena]):
            raise ValueError(f"the memory plan puts a {spec.type} at offset {start} of arena {arena}, past its end")
        # A storage of its own, which cannot grow, keeps every kernel inside the slot.
        return over_bytes(self._arenas[arena][start:end], torch_dtype(spec.dtype))


def _unplanned(spec: Tensor, data: memoryview | None) -> torch.Tensor | None:
    """Return a constant or an empty tensor, or None for one that gets its value during a run."""
    if data is not None:
        return to_torch(spec.over(data))
    if spec.type.nbytes == 0:
        return torch.empty(spec.shape, dtype=torch_dtype(spec.dtype))
    return None


def _allocate(size: int) -> memoryview:
    """Map zeroed pages, which cost nothing until they are touched."""
    try:
        return memoryview(mmap.mmap(-1, size, access=mmap.ACCESS_COPY) if size else bytearray())
    except (OSError, OverflowError):
        raise ValueError(f"its memory plan needs an arena of {size:,} bytes, more than this computer has") from None
