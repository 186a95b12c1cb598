"""A custom operator that changes its arguments, as a graph holds it: inside `auto_functionalized` or its `_v2`.

The wrapper changes nothing. It copies some tensors, its bases, and calls the operator on the copies or on views of
them. Its results are the operator's, and then those copies.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from etscope.etrecord.graph import Node, Ref

_BASES = "_all_bases"
_LIST_LENGTH = re.compile(r"_(\w+)_length")
_BASE_INDEX = re.compile(r"_(\w+)_base_index")
# How a view is cut from its base: the ATen operator, and the endings of the keys that hold its arguments.
_CUTS = {"slice": ("slice_dim", "slice_start", "slice_end"), "as_strided": ("size", "stride", "storage_offset")}


@dataclass(frozen=True, kw_only=True)
class View:
    """What the operator gets for an argument that it changes."""

    base: int  # Its place in `Mutation.bases`.
    cut: str | None = None  # "slice" or "as_strided"; None for the whole base.
    cut_arguments: tuple[Any, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Mutation:
    arguments: dict[str, Any]  # The operator's own, with a View for each tensor that it changes.
    bases: list[Ref | None]  # None for an optional argument that was left out.


def names_its_bases(node: Node) -> bool:
    """Whether the wrapper is `_v2`. The older one does not say which arguments change."""
    return node.argument(_BASES) is not None


def unwrap(node: Node, mutated: Collection[str] = ()) -> Mutation:
    """`mutated` names the parameters that change, in the schema's order; only the older wrapper needs it.

    Raises LookupError or TypeError for a damaged node.
    """
    given = dict(node.arguments[1:])
    return _with_named_bases(given) if names_its_bases(node) else _with_own_bases(given, mutated)


def _with_own_bases(arguments: dict[str, Any], mutated: Collection[str]) -> Mutation:
    bases: list[Ref | None] = []

    def whole(value: Any) -> Any:
        if isinstance(value, list):
            return [whole(item) for item in value]
        bases.append(value)
        return None if value is None else View(base=len(bases) - 1)

    for name in mutated:
        arguments[name] = whole(arguments.get(name))
    return Mutation(arguments=arguments, bases=bases)


def _with_named_bases(arguments: dict[str, Any]) -> Mutation:
    bases = list(arguments.pop(_BASES))
    for name in _names_in(arguments, _LIST_LENGTH):
        length = arguments.pop(f"_{name}_length")
        arguments[name] = None if length is None else [_take_view(arguments, f"{name}_{i}") for i in range(length)]
    for name in _names_in(arguments, _BASE_INDEX):
        arguments[name] = _take_view(arguments, name)
    return Mutation(arguments=arguments, bases=bases)


def _names_in(arguments: dict[str, Any], key: re.Pattern[str]) -> list[str]:
    return [match[1] for match in map(key.fullmatch, arguments) if match]


def _take_view(arguments: dict[str, Any], name: str) -> View | None:
    """Read an argument's view, and remove the keys that describe it from `arguments`."""
    base = arguments.pop(f"_{name}_base_index")
    if base is None:
        return None
    arguments.pop(f"_{name}_alias", None)
    for cut, endings in _CUTS.items():
        if f"_{name}_{endings[0]}" in arguments:
            cut_arguments = tuple(arguments.pop(f"_{name}_{ending}") for ending in endings)
            return View(base=base, cut=cut, cut_arguments=cut_arguments)
    return View(base=base)
