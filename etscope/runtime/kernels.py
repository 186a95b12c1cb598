"""Turn a kernel instruction into a step: a function of no arguments that does its work on a Memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from etscope.program.dataflow import COPY_INDEX, VIEW, Access, tensors_among
from etscope.program.model import KernelCall, Method, Tensor, ValueList
from etscope.runtime.memory import Memory
from etscope.runtime.operators import UserOperators, as_strided, python_operator, runnable_form
from etscope.runtime.scalars import scalar_function
from etscope.runtime.torch_internals import OpOverload, schema_of
from etscope.tensors.dtypes import from_code
from etscope.tensors.torch_bridge import torch_dtype

Step = Callable[[], Any]
_Compute = Callable[[], Sequence[Any]]
_Decoder = Callable[[Any], Any]

# A program stores arguments of these types as numbers.
_MEMORY_FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)
_DECODERS: dict[str, _Decoder] = {
    "ScalarType": lambda code: torch_dtype(from_code(code)),
    "MemoryFormat": lambda code: _MEMORY_FORMATS[code],
    "Layout": lambda _: torch.strided,
    "Device": lambda _: torch.device("cpu"),
}


def _unchanged(self: torch.Tensor, *_: Any) -> torch.Tensor:
    return self


def _zeros(size: list[int], *_: Any) -> torch.Tensor:
    return torch.zeros(size)


def _full_like(self: torch.Tensor, value: Any, *_: Any) -> torch.Tensor:
    dtype = torch.float64 if isinstance(value, float) else None  # So that it is rounded only once, when it is stored.
    return torch.tensor(value, dtype=dtype).expand(self.shape)


def _batch_norm(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, momentum: float, eps: float) -> Any:
    return torch.native_batch_norm(x, weight, bias, mean, variance, False, momentum, eps)


# Operators that run as a function from inputs to results, in place of torch's out variant.
_SUBSTITUTES: dict[str, Callable[..., Any]] = {
    # Storing a result already gives it the planned dtype and dimension order.
    "dim_order_ops::_to_dim_order_copy": _unchanged,
    "dim_order_ops::_clone_dim_order": _unchanged,
    "dim_order_ops::_empty_dim_order": _zeros,
    "aten::_to_copy": _unchanged,
    "aten::clone": _unchanged,
    "aten::empty": _zeros,
    "aten::full_like": _full_like,
    # Torch's out variants of these are missing, or take a slower path than the plain ones.
    "aten::native_layer_norm": torch.native_layer_norm,
    "aten::_native_batch_norm_legit_no_training": _batch_norm,
    "aten::embedding": torch.embedding,
}


@dataclass(frozen=True)
class BoundKernel:
    """An instruction, ready to run."""

    compute: _Compute  # Returns the results without placing them.
    step: Step


def find_operator(call: KernelCall, user: UserOperators) -> Any | None:
    namespace, _, name = call.name.partition("::")
    if call.is_primitive:
        return {VIEW: _view, COPY_INDEX: _copy_index}.get(call.name) or scalar_function(name)
    return (
        python_operator(namespace, name, call.overload, user)
        or _SUBSTITUTES.get(call.name)
        or runnable_form(namespace, name, call.overload)
    )


@dataclass(frozen=True, kw_only=True)
class _TorchCall:
    """One of torch's operators, with an instruction's arguments sorted as its schema wants them."""

    operator: OpOverload
    inputs: Callable[[], list[Any]]  # Their values as they are now: the positional ones, then the keyword ones.
    positional_count: int
    keywords: list[str]
    outs: dict[str, int]  # The value behind each out argument.

    def invoke(self, **outs: Any) -> Any:
        inputs = self.inputs()
        by_keyword = dict(zip(self.keywords, inputs[self.positional_count :], strict=True))
        return self.operator(*inputs[: self.positional_count], **by_keyword, **outs)

    def with_inputs_fixed(self, **outs: Any) -> Step:
        """Return the fastest form of the call, in which no Python runs between the interpreter's loop and torch."""
        inputs = self.inputs()
        by_keyword = dict(zip(self.keywords, inputs[self.positional_count :], strict=True))
        return partial(self.operator.op, *inputs[: self.positional_count], **by_keyword, **outs)


class KernelBinder:
    """Gives each instruction the cheapest step that is right for it."""

    def __init__(self, method: Method, memory: Memory, rebound: set[int]) -> None:
        self._method = method
        self._memory = memory
        self._rebound = rebound  # The values that become another object from run to run.
        # Several of torch's out variants ignore the layout of their output, or change it to their input's.
        tensors = (value for value in method.values if isinstance(value, Tensor) and not value.is_constant)
        self._is_all_contiguous = all(tensor.is_contiguous for tensor in tensors)

    def bind(self, call: KernelCall, access: Access, operator: Any) -> BoundKernel:
        if call.name == COPY_INDEX:
            return BoundKernel(compute=lambda: (), step=partial(_copy_index, self._memory, *call.args))
        if operator is as_strided:
            source = tensors_among(self._method, call.args[:1])[0]
            operator = partial(as_strided, dim_order=source.dim_order)
        if isinstance(operator, OpOverload):
            return self._bind_torch(call, access, operator)
        return self._bind_function(call, access.writes, operator)

    def _bind_function(self, call: KernelCall, writes: tuple[int, ...], function: Callable[..., Any]) -> BoundKernel:
        values = self._memory.values
        arguments = self._argument_reader(_without_outs(call, writes))

        def compute() -> Sequence[Any]:
            return _as_results(function(*arguments()))

        def rebind() -> None:
            values[writes[0]] = function(*arguments())

        if call.name == VIEW:
            return BoundKernel(compute, rebind)
        if self._is_one_fixed_tensor(writes) and not call.is_primitive:
            copy_to_result = values[writes[0]].copy_
            return BoundKernel(compute, lambda: copy_to_result(function(*arguments())))
        return BoundKernel(compute, partial(self._store_all, writes, compute))

    def _bind_torch(self, call: KernelCall, access: Access, operator: OpOverload) -> BoundKernel:
        if schema_of(operator).overload_name != call.overload:  # It stands in for the out variant.
            call = replace(call, args=(*_without_outs(call, access.writes), call.args[-1]))
        torch_call = self._match_schema(call, operator)
        compute = partial(self._compute_afresh, torch_call)
        writes = access.writes
        works_in_place = not torch_call.outs and schema_of(operator).is_mutable and writes[:1] == call.args[:1]
        if works_in_place:
            return BoundKernel(compute, torch_call.invoke)
        can_write_to_plan = (
            len(torch_call.outs) == 1 and self._is_one_fixed_tensor(writes) and writes[0] not in access.reads
        )
        if not (can_write_to_plan and self._is_all_contiguous):
            return BoundKernel(compute, partial(self._store_all, writes, compute))
        outs = {name: self._memory.read(index) for name, index in torch_call.outs.items()}
        if self._rebound.isdisjoint(access.reads):
            return BoundKernel(compute, torch_call.with_inputs_fixed(**outs))
        return BoundKernel(compute, partial(torch_call.invoke, **outs))

    def _match_schema(self, call: KernelCall, operator: OpOverload) -> _TorchCall:
        parameters = schema_of(operator).arguments
        if len(call.args) - len(parameters) not in (0, 1):  # One more is what it returns.
            raise ValueError(f"it has {len(call.args)} arguments, and torch's {call.full_name} takes {len(parameters)}")
        outs = {}
        indices = []
        decoders = []
        keywords = []
        for parameter, index in zip(parameters, call.args, strict=False):
            if parameter.is_out:
                outs[parameter.name] = index
                continue
            if parameter.alias_info and parameter.alias_info.is_write and self._is_constant(index):
                raise ValueError("it writes to a constant")
            indices.append(index)
            decoders.append(_decoder(parameter))
            if parameter.kwarg_only:
                keywords.append(parameter.name)
        return _TorchCall(
            operator=operator,
            inputs=self._argument_reader(indices, decoders),
            positional_count=len(indices) - len(keywords),
            keywords=keywords,
            outs=outs,
        )

    def _compute_afresh(self, call: _TorchCall) -> Sequence[Any]:
        """Compute the results into new tensors, which torch sizes. A list of them is flattened."""
        outs = {name: self._empty_result(index) for name, index in call.outs.items()}
        returned = call.invoke(**outs)
        results = list(outs.values()) if outs else _as_results(returned)
        if results and isinstance(results[0], list):
            return results[0]
        return results

    def _empty_result(self, index: int) -> Any:
        spec = self._method.values[index]
        if isinstance(spec, ValueList):
            return [self._empty_result(item) for item in spec.items]
        if not isinstance(spec, Tensor):
            raise ValueError("its output is not a tensor")
        return torch.empty(0, dtype=torch_dtype(spec.dtype))

    def _argument_reader(
        self, indices: Sequence[int], decoders: Sequence[_Decoder | None] = ()
    ) -> Callable[[], list[Any]]:
        """Return a function that gives these values, reading again only those that can have become another object."""
        read = self._memory.read
        arguments = [read(index) for index in indices]
        for position, decode in enumerate(decoders):
            if decode and arguments[position] is not None:
                arguments[position] = decode(arguments[position])
        changing = [(position, index) for position, index in enumerate(indices) if self._is_rebound(index)]
        if not changing:
            return lambda: arguments

        def refreshed() -> list[Any]:
            for position, index in changing:
                arguments[position] = read(index)
            return arguments

        return refreshed

    def _store_all(self, writes: tuple[int, ...], compute: _Compute) -> None:
        for index, result in zip(writes, compute(), strict=True):
            self._memory.store(index, result)

    def _is_rebound(self, index: int) -> bool:
        spec = self._method.values[index]
        return index in self._rebound or (isinstance(spec, ValueList) and not self._rebound.isdisjoint(spec.items))

    def _is_one_fixed_tensor(self, writes: tuple[int, ...]) -> bool:
        return len(writes) == 1 and self._memory.is_pinned(writes[0]) and writes[0] not in self._rebound

    def _is_constant(self, index: int) -> bool:
        spec = self._method.values[index]
        return isinstance(spec, Tensor) and spec.is_constant


def _without_outs(call: KernelCall, writes: tuple[int, ...]) -> tuple[int, ...]:
    """A call's arguments are its inputs, its out arguments if it has any, and what it returns."""
    arguments = call.args[:-1]
    returns_its_last_argument = arguments[-1:] == call.args[-1:]
    if returns_its_last_argument and not call.is_primitive:
        return arguments[:-1]
    if len(writes) > 1 and arguments[-len(writes) :] == writes:
        return arguments[: -len(writes)]
    return arguments


def _as_results(returned: Any) -> Sequence[Any]:
    return returned if isinstance(returned, (list, tuple)) else (returned,)


def _decoder(parameter: torch.Argument) -> _Decoder | None:
    type_name = str(parameter.real_type).removeprefix("Optional[").removesuffix("]")
    return _DECODERS.get(type_name)


def _view(self: torch.Tensor, size: list[int]) -> torch.Tensor:
    return self.reshape(size)


def _copy_index(memory: Memory, target: int, source: int, position: int) -> None:
    """One turn of a `map` puts its row into the result, which grows with it."""
    row = memory.values[source]
    row_number = memory.values[position]
    if not memory.is_pinned(target):
        memory.values[target] = memory.resized(target, (row_number + 1, *row.shape))
    memory.values[target][row_number].copy_(row)
