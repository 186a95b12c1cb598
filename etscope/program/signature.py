"""A program's methods, and what each takes and returns."""

from typing import Any

from etscope.errors import UsageError
from etscope.ops import kinds
from etscope.program.model import KernelCall, Method, Program, Tensor
from etscope.program.state import mutable_buffers
from etscope.tensors.data import type_of
from etscope.tensors.dtypes import plain_name

_POSITION_DTYPES = ("int32", "int64")
_SHOWN_CHARACTERS = 40  # Of a wrong value, which may be of any length.


def method_named(program: Program, name: str) -> Method:
    if name not in program.methods:
        raise UsageError(program.name, f"there is no method {name}", f"Its methods: {', '.join(program.methods)}.")
    return program.methods[name]


def check_values(method: Method, indices: tuple[int, ...], given: list[Any], subject: str, what: str = "input") -> None:
    """Raise UsageError unless `given` fits the method's values at `indices`, which `what` names."""
    if len(given) != len(indices):
        cause = f"{method.name} has {len(indices)} {what}s, and {len(given)} were given"
        raise UsageError(subject, cause, _signature(method, indices, what))
    for position, (index, value) in enumerate(zip(indices, given, strict=True)):
        spec = method.values[index]
        if isinstance(spec, Tensor):
            fits = _fits_tensor(spec, value)
        else:
            # Export builds a scalar input into the program, so no other value would have any effect.
            fits = type(value) is type(spec) and (what != "input" or value == spec)
        if not fits:
            wanted = _describe_wanted(method, index, what)
            cause = f"{what} {position} of {method.name} is {_describe_given(value)}, and must be {wanted}"
            raise UsageError(subject, cause, _signature(method, indices, what))


def position_inputs(method: Method) -> list[int]:
    """Which inputs of a decoder say where in its cache the tokens go: the integers that have no batch dimension."""
    specs = {place: method.values[index] for place, index in enumerate(method.inputs)}
    tensors = {place: spec for place, spec in specs.items() if isinstance(spec, Tensor)}
    operators = {each.operator for each in method.instructions if isinstance(each, KernelCall)}
    has_llm_kernels = any(op in kinds.CACHE_UPDATES or op in kinds.FUSED_ATTENTION for op in operators)
    grows_its_state = any(spec.dynamic for spec in tensors.values()) and bool(mutable_buffers(method))
    if not (has_llm_kernels or grows_its_state):
        return []
    return [place for place, spec in tensors.items() if spec.dtype.name in _POSITION_DTYPES and len(spec.shape) <= 1]


def _fits_tensor(spec: Tensor, value: Any) -> bool:
    given = type_of(value)
    if given is None or plain_name(given.dtype) != plain_name(spec.dtype.name) or len(given.shape) != len(spec.shape):
        return False
    if spec.dynamic:
        return all(size <= bound for size, bound in zip(given.shape, spec.shape, strict=True))
    return given.shape == tuple(spec.shape)


def _signature(method: Method, indices: tuple[int, ...], what: str) -> str:
    types = ", ".join(map(method.describe, indices))
    ending = "; sizes marked * are upper bounds." if "*" in types else "."
    return f"Its {what}s are ({types}){ending}"


def _describe_wanted(method: Method, index: int, what: str) -> str:
    spec = method.values[index]
    if what == "input" and not isinstance(spec, Tensor):
        return f"{spec!r}, as it was at export"
    return method.describe(index)


def _describe_given(value: Any) -> str:
    return str(type_of(value) or repr(value)[:_SHOWN_CHARACTERS])
