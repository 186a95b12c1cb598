"""Read a shader's event, whose name is JSON that describes the operator that dispatched it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from etscope.backends.vulkan.operators import Argument, Operator, VulkanTensor
from etscope.errors import Damage
from etscope.tensors.data import TensorType, check_shape

# These copy a call's inputs and outputs. Their JSON is left over from whichever operator was built last.
_STAGING = re.compile(r"nchw_to_|_to_nchw")
_BLIT = re.compile(r"\{(Blit_\w+),")  # A copy that changes the dtype. Its event is not JSON.
_NOT_A_NUMBER = re.compile(r'(?<="value": )-?(inf|nan)')  # As C++ prints them.
_DTYPES = {
    "Byte": "uint8",
    "Bool": "bool",
    "Char": "int8",
    "Int8x4": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "Float": "float32",
    "Double": "float64",
}


@dataclass(frozen=True, kw_only=True)
class Shader:
    """One dispatch. Older runtimes log less, so any part may be missing."""

    name: str
    dispatch_id: int | None = None
    target: str | None = None  # This and the fields below describe its operator.
    operator_id: int | None = None  # A count that runs on through all the delegates of a process.
    node_id: int | None = None  # A position in the payload.
    operator: Operator | None = None

    @property
    def is_staging(self) -> bool:
        return _STAGING.search(self.name) is not None

    @property
    def is_blit(self) -> bool:
        return self.name.startswith("Blit_")


def read_shaders(texts: Sequence[str]) -> list[Shader]:
    """Shaders that one operator dispatched share its Operator."""
    shaders = [_read(text) for text in texts]
    distinct = {_identity(shader.operator): shader.operator for shader in shaders if shader.operator}
    tensors = (tensor for operator in distinct.values() for tensor in (*operator.inputs.values(), *operator.outputs))
    described = {tensor.ref: tensor for tensor in tensors if tensor.type}
    whole = {identity: _with_items(operator, described) for identity, operator in distinct.items()}
    return [
        replace(shader, operator=whole[_identity(shader.operator)]) if shader.operator else shader for shader in shaders
    ]


def operators_of(shaders: Sequence[Shader]) -> list[Operator]:
    """Return the operators in running order. Events are out of order if a later run's sizes chose other shaders."""
    ordered = sorted(shaders, key=lambda shader: shader.dispatch_id or 0)
    return list(dict.fromkeys(shader.operator for shader in ordered if shader.operator))


def _identity(operator: Operator) -> tuple[object, ...]:
    return operator.target, *(tensor.ref for tensor in (*operator.inputs.values(), *operator.outputs))


def _with_items(operator: Operator, described: dict[int, VulkanTensor]) -> Operator:
    """Give the items of the operator's lists the types that other events give them."""

    def completed(tensors: list[VulkanTensor]) -> list[VulkanTensor]:
        return [described.get(tensor.ref, tensor) for tensor in tensors]

    arguments = [completed(argument) if isinstance(argument, list) else argument for argument in operator.arguments]
    return replace(operator, arguments=arguments, outputs=completed(operator.outputs))


def _read(text: str) -> Shader:
    blit = _BLIT.match(text)
    name = blit[1] if blit else _text_field(text, "kernel_name")
    shader = Shader(name=name or text, dispatch_id=_number_field(text, "dispatch_id"))
    target = _text_field(text, "name")
    if shader.is_staging or target is None:
        return shader
    return replace(
        shader,
        target=target,
        operator_id=_number_field(text, "operator_id"),
        node_id=_number_field(text, "delegate_node_id"),
        operator=_operator(target, text),
    )


def _text_field(text: str, key: str) -> str | None:
    """The runtime joins its JSON from pieces and escapes nothing, so a strict parser would lose whole events."""
    match = re.search(rf'"{key}": ?"([^"]*)"', text)
    return match[1] if match else None


def _number_field(text: str, key: str) -> int | None:
    match = re.search(rf'"{key}": ?(\d{{1,10}})\b', text)
    return int(match[1]) if match else None


def _operator(target: str, text: str) -> Operator | None:
    """Return None if the arguments are not as the runtime writes them."""
    try:
        entries = json.loads(_NOT_A_NUMBER.sub("null", text))["operator"]["args"]
        return Operator.of_call(target, [_argument(entry) for entry in entries])
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError, Damage):
        return None


def _argument(entry: dict[str, Any]) -> Argument:
    kind = entry["type"]
    if kind in ("TENSOR", "TENSORREF"):
        shape = tuple(map(int, entry["sizes"]))
        check_shape(shape)
        tensor_type = TensorType(_DTYPES.get(entry["dtype"], "unknown"), shape)
        return VulkanTensor(ref=int(entry["value_ref"]), type=tensor_type, is_stored=kind == "TENSORREF")
    if kind == "VALUELIST":
        return [VulkanTensor(ref=int(ref)) for ref in entry["values"]]
    if kind == "INTLIST":
        return tuple(map(int, entry["values"]))
    return int(entry["value"]) if kind == "INT" else None
