"""A method under construction: its values, its instructions, the record's maps, and last its memory plan."""

from collections.abc import Sequence

import torch

from etscope.errors import ExportError
from etscope.etrecord.graph import Node
from etscope.etrecord.record import DelegateMap, MethodMap
from etscope.export.partitioning import CompiledPartition
from etscope.program.dataflow import VIEW
from etscope.program.lifetimes import lifetimes, pack
from etscope.program.model import (
    Delegate,
    DelegateCall,
    Instruction,
    KernelCall,
    Method,
    Move,
    Placement,
    Tensor,
    Value,
)
from etscope.tensors.data import TensorType
from etscope.tensors.dtypes import BY_NAME
from etscope.tensors.torch_bridge import from_torch

_ARENA = 1  # Arena 0 is reserved.


class MethodBuilder:
    """Each `add` returns the new value's index."""

    def __init__(self, name: str) -> None:
        self.method = Method(name)
        self.maps = MethodMap()
        self._views: set[int] = set()  # They need no memory of their own.
        self._first_contents: dict[int, memoryview] = {}  # Of mutable buffers.

    def add(self, value: Value) -> int:
        self.method.values.append(value)
        return len(self.method.values) - 1

    def add_tensor(self, name: str, tensor: TensorType) -> int:
        if tensor.dtype not in BY_NAME:
            cause = f"{name} is of type {tensor.dtype}, which a program cannot hold"
            raise ExportError(self.method.name, cause, "Use another dtype.")
        dim_order = tuple(range(len(tensor.shape)))
        dtype = BY_NAME[tensor.dtype]
        return self.add(Tensor(dtype=dtype, shape=tensor.shape, dim_order=dim_order, dynamic=tensor.dynamic))

    def add_constant(self, tensor: torch.Tensor, name: str = "") -> int:
        dense = from_torch(tensor)
        data = dense.data if tensor.numel() else None
        dim_order = tuple(range(tensor.dim()))
        return self.add(Tensor(dtype=dense.dtype, shape=dense.shape, dim_order=dim_order, data=data, name=name))

    def make_buffer(self, index: int, name: str, first_contents: torch.Tensor) -> None:
        """Let a tensor keep its contents from one run to the next."""
        self._first_contents[index] = from_torch(first_contents.clone()).data
        self._tensor(index).name = name

    def emit(self, instruction: Instruction, node: Node | None = None) -> int:
        """Append an instruction that does `node`'s work, and return its number."""
        number = len(self.method.instructions)
        self.method.instructions.append(instruction)
        if node and node.handle is not None:
            self.maps.handles[number] = (node.handle,)
        return number

    def emit_copy(self, source: int, target: int, node: Node | None = None) -> None:
        if isinstance(self.method.values[target], Tensor):
            self.emit(KernelCall("aten::alias_copy", "out", (source, target, target)), node)
        else:
            self.emit(Move(source, target))

    def can_view(self, index: int) -> bool:
        """A buffer may be overwritten while a view of it is in use, and an empty tensor has no memory to share."""
        return index not in self._first_contents and self._tensor(index).type.numel > 0

    def emit_view(self, arguments: Sequence[int], view: int, node: Node) -> None:
        self._views.add(view)
        self.emit(KernelCall(VIEW, "default", (*arguments, view)), node)

    def emit_delegate(self, partition: CompiledPartition, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        specs = {key: str(value).encode() for key, value in partition.options.items()}
        payload = memoryview(partition.compiled.payload)
        self.method.delegates.append(Delegate(backend=partition.backend, payload=payload, compile_specs=specs))
        number = self.emit(DelegateCall(len(self.method.delegates) - 1, (*inputs, *outputs)))
        handles_by_id = {str(key): tuple(handles) for key, handles in partition.compiled.handles.items()}
        self.maps.handles[number] = tuple(node.handle for node in partition.nodes if node.handle is not None)
        self.maps.delegates[number] = DelegateMap(partition.backend, handles_by_id)
        self.maps.output_counts[number] = len(outputs)

    def plan_memory(self) -> None:
        lives = {index: life for index, life in lifetimes(self.method).items() if index not in self._views}
        for index in self._first_contents.keys() & lives.keys():
            lives[index].first = 0
            lives[index].last = len(self.method.instructions)
            self._tensor(index).data = self._first_contents[index]
        sizes = [self._tensor(index).type.nbytes for index in lives]
        offsets, arena_size = pack(sizes, list(lives.values()))
        for index, offset in zip(lives, offsets, strict=True):
            self._tensor(index).placement = Placement(_ARENA, offset)
        self.method.arena_sizes = (0, arena_size)

    def _tensor(self, index: int) -> Tensor:
        tensor = self.method.values[index]
        assert isinstance(tensor, Tensor)
        return tensor
