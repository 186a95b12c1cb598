"""Turn a kernel instruction into a step: a function of no arguments that does its work on a Memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from etscope.program.dataflow import COPY_INDEX, VIEW, Access
from etscope.program.model import KernelCall, Method, Tensor, ValueList
from etscope.runtime.memory import Memory
from etscope.runtime.operators import UserOperators, python_operator, torch_operator
from etscope.runtime.scalars import scalar_function
from etscope.tensors.dtypes import from_code
from etscope.tensors.torch_bridge import torch_dtype

Step = Callable[[], Any]

_MEMORY_FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "ScalarType": lambda code: torch_dtype(from_code(code)),
    "MemoryFormat": lambda code: _MEMORY_FORMATS[code],
    "Layout": lambda _: torch.strided,
    "Device": lambda _: torch.device("cpu"),
}
# Storing a result already gives it the planned dtype and dimension order.
_PLAIN: dict[str, Any] = {
    "dim_order_ops::_to_dim_order_copy": lambda self, *_: self,
    "dim_order_ops::_clone_dim_order": lambda self, *_: self,
    "dim_order_ops::_empty_dim_order": lambda size, *_: torch.zeros(size),
    "aten::_to_copy": lambda self, *_: self,
    "aten::clone": lambda self, *_: self,
    "aten::empty": lambda size, *_: torch.zeros(size),
    "aten::full_like": lambda self, value, *_: torch.tensor(
        value, dtype=torch.float64 if isinstance(value, float) else None
    ).expand(self.shape),
    # Torch's out variants of these are missing, or take a slower path than the plain ones.
    "aten::native_layer_norm": torch.native_layer_norm,
    "aten::_native_batch_norm_legit_no_training": lambda x, weight, bias, mean, variance, momentum, eps: (
        torch.native_batch_norm(x, weight, bias, mean, variance, False, momentum, eps)
    ),
    "aten::embedding": torch.embedding,
}


@dataclass
class Kernel:
    """An instruction, ready to run."""

    compute: Callable[[], Sequence[Any]]  # Returns the results without placing them.
    step: Step


def find_operator(call: KernelCall, user: UserOperators) -> Any | None:
    namespace, _, name = call.name.partition("::")
    if call.is_primitive:
        return {VIEW: _view, COPY_INDEX: _copy_index}.get(call.name) or scalar_function(name)
    return (
        python_operator(namespace, name, call.overload, user)
        or _PLAIN.get(call.name)
        or torch_operator(namespace, name, call.overload)
    )


class KernelBinder:
    def __init__(self, method: Method, memory: Memory, rebound: set[int]) -> None:
        self._method, self._memory = method, memory
        self._rebound = rebound  # The values that become another object from run to run.

    def bind(self, call: KernelCall, access: Access, operator: Any) -> Kernel:
        values, writes = self._memory.values, access.writes
        if call.name == COPY_INDEX:
            step = partial(_copy_index, self._memory, *call.args)
            return Kernel(lambda: (), step)
        if isinstance(operator, torch._ops.OpOverload):
            return self._bind_torch(call, access, operator)
        arguments = self._arguments(self._without_outs(call, writes))

        def compute() -> Sequence[Any]:
            result = operator(*arguments())
            return result if isinstance(result, list | tuple) else (result,)

        if call.name == VIEW:
            return Kernel(compute, lambda: values.__setitem__(writes[0], operator(*arguments())))
        if len(writes) == 1 and self._stays(writes[0]) and not call.is_primitive:
            copy = values[writes[0]].copy_
            return Kernel(compute, lambda: copy(operator(*arguments())))
        return Kernel(compute, partial(self._store_all, writes, compute))

    def _bind_torch(self, call: KernelCall, access: Access, operator: Any) -> Kernel:
        schema, writes, memory = operator._schema, access.writes, self._memory
        if len(call.args) - len(schema.arguments) not in (0, 1):
            raise ValueError(
                f"it has {len(call.args)} arguments, and torch's {call.full_name} takes {len(schema.arguments)}"
            )
        pairs = list(zip(schema.arguments, call.args, strict=False))
        for argument, index in pairs:
            if (
                argument.alias_info
                and argument.alias_info.is_write
                and not argument.is_out
                and self._is_constant(index)
            ):
                raise ValueError("it writes to a constant")
        inputs = [(argument, index) for argument, index in pairs if not argument.is_out]
        outs = {argument.name: index for argument, index in pairs if argument.is_out}
        keywords = [argument.name for argument, _ in inputs if argument.kwarg_only]
        positional = len(inputs) - len(keywords)
        arguments = self._arguments([index for _, index in inputs], [_decoder(argument) for argument, _ in inputs])

        def invoke(**out: Any) -> Any:
            given = arguments()
            return operator(*given[:positional], **dict(zip(keywords, given[positional:], strict=True)), **out)

        def compute() -> Sequence[Any]:
            fresh = {name: self._fresh(index) for name, index in outs.items()}
            result = invoke(**fresh)
            results = list(fresh.values()) if outs else list(result) if isinstance(result, list | tuple) else [result]
            return results[0] if results and isinstance(results[0], list) else results

        if not outs and schema.is_mutable and writes[:1] == call.args[:1]:
            return Kernel(compute, invoke)
        if len(outs) != 1 or len(writes) != 1 or not self._stays(writes[0]) or writes[0] in access.reads:
            return Kernel(compute, partial(self._store_all, writes, compute))
        out = {name: memory.read(index) for name, index in outs.items()}
        if self._rebound.isdisjoint(access.reads):
            given = arguments()
            return Kernel(
                compute,
                partial(
                    operator._op, *given[:positional], **dict(zip(keywords, given[positional:], strict=True)), **out
                ),
            )
        return Kernel(compute, partial(invoke, **out))

    def _stays(self, index: int) -> bool:
        return self._memory.is_pinned(index) and index not in self._rebound

    def _is_constant(self, index: int) -> bool:
        return isinstance(spec := self._method.values[index], Tensor) and spec.is_constant

    def _fresh(self, index: int) -> Any:
        spec = self._method.values[index]
        if isinstance(spec, ValueList):
            return [self._fresh(item) for item in spec.items]
        if not isinstance(spec, Tensor):
            raise ValueError("its output is not a tensor")
        return torch.empty(0, dtype=torch_dtype(spec.dtype))

    def _without_outs(self, call: KernelCall, writes: tuple[int, ...]) -> tuple[int, ...]:
        given = call.args[:-1]
        if given[-1:] == call.args[-1:] and not call.is_primitive:
            return given[:-1]
        return given[: -len(writes)] if len(writes) > 1 and given[-len(writes) :] == writes else given

    def _arguments(self, indices: Sequence[int], decoders: Sequence[Any] = ()) -> Callable[[], list[Any]]:
        read, specs = self._memory.read, self._method.values
        fixed = [read(index) for index in indices]
        for position, decode in enumerate(decoders):
            if decode and fixed[position] is not None:
                fixed[position] = decode(fixed[position])
        changing = [
            (position, index)
            for position, index in enumerate(indices)
            if index in self._rebound
            or (isinstance(spec := specs[index], ValueList) and not self._rebound.isdisjoint(spec.items))
        ]

        def current() -> list[Any]:
            for position, index in changing:
                fixed[position] = read(index)
            return fixed

        return current if changing else lambda: fixed

    def _store_all(self, writes: tuple[int, ...], compute: Callable[[], Sequence[Any]]) -> None:
        for index, result in zip(writes, compute(), strict=True):
            self._memory.store(index, result)


def _decoder(argument: Any) -> Callable[[Any], Any] | None:
    return _DECODERS.get(str(argument.real_type).removeprefix("Optional[").removesuffix("]"))


def _view(self: torch.Tensor, size: list[int]) -> torch.Tensor:
    return self.reshape(size)


def _copy_index(memory: Memory, target: int, source: int, position: int) -> None:
    """One turn of a `map` puts its row into the result, which grows with it."""
    row, index = memory.values[source], memory.values[position]
    if not memory.is_pinned(target):
        memory.values[target] = memory.resized(target, (index + 1, *row.shape))
    memory.values[target][index].copy_(row)
