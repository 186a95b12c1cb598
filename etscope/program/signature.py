"""A program's methods, and what each takes and returns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from etscope.errors import UsageError
from etscope.ops import kinds
from etscope.program.model import KernelCall, Method, Program, Tensor
from etscope.program.state import mutable_buffers
from etscope.tensors.data import TensorType, type_of
from etscope.tensors.dtypes import plain_name

INDEX_TYPES = ("int64", "int32")
_POSITION_NAME = re.compile(r"pos")
_EMBEDDED_RANK = 3  # [batch, token, width]
_SHOWN_CHARACTERS = 40  # A wrong value may be of any length.


@dataclass(frozen=True, kw_only=True)
class MethodInput:
    place: int
    name: str  # Empty with no record.
    type: TensorType


@dataclass(frozen=True, kw_only=True)
class DecoderSignature:
    """Where a method takes its tokens and their position. A trace alone does not say."""

    tokens: MethodInput | None = None  # Their ids, or for the decoder of a multimodal model their embeddings.
    position: MethodInput | None = None

    @property
    def token_axis(self) -> int:
        return -1 if self.tokens is None or self.tokens.type.dtype in INDEX_TYPES else -2

    @property
    def fixed_count(self) -> int | None:
        if self.tokens is None or self.tokens.type.dynamic:
            return None
        return self.count(self.tokens.type.shape)

    def count(self, shape: tuple[int, ...]) -> int | None:
        """The tokens in each sequence of a token input with this shape."""
        if self.tokens is None or len(shape) != len(self.tokens.type.shape):
            return None
        return shape[self.token_axis] if shape else 1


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
            is_built_in = what == "input" and not isinstance(spec, Tensor)
            wanted = f"{spec!r}, as it was at export" if is_built_in else method.describe(index)
            actual = type_of(value) or repr(value)[:_SHOWN_CHARACTERS]
            cause = f"{what} {position} of {method.name} is {actual}, and must be {wanted}"
            raise UsageError(subject, cause, _signature(method, indices, what))


def method_inputs(method: Method, names: Sequence[str | None] = ()) -> list[MethodInput]:
    """List the tensor and integer inputs, an integer as a tensor with no dimensions. `names` are used if they fit."""
    inputs = []
    for place, index in enumerate(method.inputs):
        value = method.values[index]
        if isinstance(value, Tensor) or type(value) is int:
            name = names[place] if len(names) == len(method.inputs) else None
            kind = value.type if isinstance(value, Tensor) else TensorType("int64", ())
            inputs.append(MethodInput(place=place, name=name or "", type=kind))
    return inputs


def decoder_signature(inputs: Sequence[MethodInput], *, embeds: bool = True) -> DecoderSignature:
    """Which inputs are the tokens and their position. `embeds` says whether the method looks tokens up in a table."""
    indices = [given for given in inputs if given.type.dtype in INDEX_TYPES]
    ids = [given for given in indices if not _POSITION_NAME.search(given.name)]
    embedded = [given for given in inputs if given not in indices and len(given.type.shape) == _EMBEDDED_RANK]
    tokens = max(ids, key=lambda given: len(given.type.shape), default=None)
    has_only_a_position = len(indices) == 1 and len(indices[0].type.shape) < 2 and not embeds
    if embedded and (tokens is None or has_only_a_position):
        tokens = embedded[0]
    others = [given for given in indices if given is not tokens]
    named = [given for given in others if _POSITION_NAME.search(given.name)]
    # A second input that has a batch may as well be an attention mask, unless its name says otherwise.
    flat = [given for given in others if len(given.type.shape) < 2 and "mask" not in given.name]
    return DecoderSignature(tokens=tokens, position=next(iter(named + flat), None))


def cache_position(method: Method) -> int | None:
    """The place of the input that says where in its cache a decoder's tokens go. None for any other method."""
    inputs = method_inputs(method)
    operators = {call.operator for call in method.instructions if isinstance(call, KernelCall)}
    has_llm_kernels = any(op in kinds.CACHE_UPDATES or op in kinds.FUSED_ATTENTION for op in operators)
    grows_its_state = any(given.type.dynamic for given in inputs) and bool(mutable_buffers(method))
    if not (has_llm_kernels or grows_its_state):
        return None
    position = decoder_signature(inputs, embeds=any(op in kinds.EMBEDDINGS for op in operators)).position
    return position.place if position else None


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
