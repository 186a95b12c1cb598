"""Fit saved values to a method's inputs or outputs: put them in order, and give raw bytes their type."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from math import prod
from typing import Any

from etscope.capture.calls import NamedValues
from etscope.errors import UsageError
from etscope.etrecord.graph import Ref
from etscope.etrecord.record import Record
from etscope.files.blob import Blob
from etscope.program.model import Method, Tensor
from etscope.targets.values import from_saved, leaves
from etscope.tensors.data import TensorData, TensorType, dense_strides, type_of
from etscope.tensors.dtypes import BY_NAME

_COUNTED = re.compile(r"(.*?)(\d{1,9})")


@dataclass(frozen=True, kw_only=True)
class Slot:
    """One input or output."""

    name: str | None = None  # A record has names; a program has none.
    type: TensorType | None = None  # None for a scalar.
    dim_order: tuple[int, ...] | None = None
    is_fixed: bool = False  # Export built `value` into the program, so a file may leave it out.
    value: Any = None


def arrange(given: list[Any] | NamedValues, slots: Sequence[Slot], subject: str) -> list[Any]:
    """Return a value for each slot. If their number is wrong, return them as they are, for the caller to refuse."""
    open_slots = [slot for slot in slots if not slot.is_fixed]
    held = [slot for slot in slots if not slot.is_fixed or isinstance(slot.value, int | float)]
    if isinstance(given, NamedValues):
        given = _in_order(given, held if len(given) == len(held) else open_slots, subject)
    values = leaves(given)
    filled = next((candidates for candidates in (slots, held, open_slots) if len(candidates) == len(values)), None)
    if filled is None:
        return values
    by_slot = {id(slot): _typed(value, slot) for slot, value in zip(filled, values, strict=True)}
    return [by_slot.get(id(slot), slot.value) for slot in slots]


def fitted(
    method: Method,
    indices: tuple[int, ...],
    given: list[Any] | NamedValues,
    subject: str,
    names: Sequence[str | None] = (),
) -> list[Any]:
    """Return `given` as the program takes or returns them. `indices` are the method's inputs or its outputs."""
    slots = []
    for index, name in zip(indices, chain(names, repeat(None)), strict=False):
        spec = method.values[index]
        if isinstance(spec, Tensor):
            slots.append(Slot(name=name, type=spec.type, dim_order=spec.dim_order))
        else:
            slots.append(Slot(is_fixed=True, value=spec))
    return from_saved(method, indices, arrange(given, slots, subject))


def input_names(record: Record | None, method: str) -> list[str | None]:
    graph = record.method_graph(method) if record else None
    ports = [port for port in graph.inputs if not port.target] if graph else []
    return [port.value.name if isinstance(port.value, Ref) else None for port in ports]


def _in_order(given: NamedValues, slots: Sequence[Slot], subject: str) -> list[Any]:
    names = list(given.values)
    order = _by_name(names, slots)
    if order is None and (given.is_ordered or len(names) != len(slots) or len(names) == 1):
        order = names
    order = order or _by_number(names) or _by_type(given.values, slots)
    if order is None:
        remedy = "Name the arrays in0, in1 and so on (out0, out1 for outputs), or save them with no names."
        raise UsageError(subject, f"the order of {', '.join(names)} is not plain from their names or shapes", remedy)
    return [given.values[name] for name in order]


def _by_name(names: list[str], slots: Sequence[Slot]) -> list[str] | None:
    """Export writes an argument's name in lower case."""
    spelled = {name.lower(): name for name in names}
    order = [spelled[slot.name] for slot in slots if slot.name in spelled]
    return order if order and len(order) == len(slots) else None


def _by_number(names: list[str]) -> list[str] | None:
    """Order names such as `input_0` and `input_1` by their numbers."""
    matches = list(filter(None, map(_COUNTED.fullmatch, names)))
    numbers = {int(match[2]): match[0] for match in matches}
    if len(numbers) != len(names) or len({match[1] for match in matches}) != 1:
        return None
    return [numbers[number] for number in sorted(numbers)]


def _by_type(values: Mapping[str, Any], slots: Sequence[Slot]) -> list[str] | None:
    """Order the arrays if their names and shapes leave each just one slot."""
    tensors = dict(zip(values, map(type_of, leaves(list(values.values()))), strict=True))
    rivals = [[name for name in values if name.lower() == slot.name] for slot in slots]
    rivals = [
        named or [name for name, tensor in tensors.items() if _could_be(tensor, slot)]
        for named, slot in zip(rivals, slots, strict=True)
    ]
    for _ in slots:
        settled = {names[0] for names in rivals if len(names) == 1}
        rivals = [names if len(names) == 1 else [name for name in names if name not in settled] for names in rivals]
    order = [names[0] for names in rivals if len(names) == 1]
    return order if len(set(order)) == len(slots) else None


def _could_be(given: TensorType | None, slot: Slot) -> bool:
    if given is None or slot.type is None:
        return slot.type is None and (given is None or not given.shape)
    is_same_kind = ("float" in given.dtype) == ("float" in slot.type.dtype)
    if slot.type.dynamic:
        return is_same_kind and len(given.shape) == len(slot.type.shape)
    return is_same_kind and given.shape in (slot.type.shape, (slot.type.numel,))


def _typed(value: Any, slot: Slot) -> Any:
    if not isinstance(value, Blob):
        return value
    if slot.type is None or slot.type.dtype not in BY_NAME:
        raise UsageError(value.name, "these are raw bytes, where the method has no tensor", "Save them with numpy.")
    dtype = BY_NAME[slot.type.dtype]
    count, spare = divmod(len(value.data), dtype.itemsize)
    shape = None if spare else _shape_of(count, slot.type)
    if shape is None:
        cause = f"it has {len(value.data):,} raw bytes, and a {slot.type} takes {slot.type.nbytes:,}"
        raise UsageError(value.name, cause, "Check the files' order and type, or save them with numpy.")
    order = slot.dim_order if len(shape) == len(slot.type.shape) else None
    return TensorData(dtype, shape, dense_strides(shape, order), value.data)


def _shape_of(count: int, kind: TensorType) -> tuple[int, ...] | None:
    """A dynamic tensor's bytes stay flat, unless just one of its sizes can explain their number."""
    if count == kind.numel:
        return kind.shape
    if not kind.dynamic:
        return None
    shapes = []
    for axis, bound in enumerate(kind.shape):
        others = prod(kind.shape[:axis] + kind.shape[axis + 1 :])
        if others and count % others == 0 and count // others <= bound:
            shapes.append((*kind.shape[:axis], count // others, *kind.shape[axis + 1 :]))
    return shapes[0] if len(shapes) == 1 else (count,)
