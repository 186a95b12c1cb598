"""Pair the layers of two exports by module and op."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import zip_longest

from etscope.inspector.regression.sample import TrackLayer
from etscope.ops import kinds

_Families = dict[int, str]  # By index into one side's layers.


@dataclass(frozen=True, kw_only=True)
class LayerPair:
    """Indices into each side's layers. Several are compared as their sum; none means added or removed."""

    base: list[int]
    new: list[int]


def kernel_name(layer: TrackLayer) -> str:
    """Return the layer's name without the number that tells one kernel's calls apart."""
    return re.sub(r" #\d+$", "", layer.name)


def family(layer: TrackLayer) -> str:
    """Name the work that a layer does, in the same way for every export."""
    if layer.op:
        return kinds.SAME_WORK.get(layer.op, layer.op)
    return layer.role or kernel_name(layer).partition(" (")[0]  # As an XNNPACK kernel with no layer names its op.


def pair_layers(base: list[TrackLayer], new: list[TrackLayer], *, names_suffice: bool = False) -> list[LayerPair]:
    """With `names_suffice`, the same events in the same order pair up whichever modules they were linked to."""
    same_events = [layer.key for layer in base] == [layer.key for layer in new]
    if same_events and (names_suffice or all(map(_may_share_a_module, base, new))):
        return [LayerPair(base=[index], new=[index]) for index in range(len(new))]
    use_modules = _knows_modules(base) and _knows_modules(new)
    in_base = _families_by_module(base, use_modules)
    in_new = _families_by_module(new, use_modules)
    pairs = []
    for module in in_base | in_new:
        pairs += _pair_in_module(module, in_base.get(module, {}), in_new.get(module, {}))
    return pairs


def _may_share_a_module(base: TrackLayer, new: TrackLayer) -> bool:
    return base.module == new.module or None in (base.module, new.module)


def _knows_modules(layers: list[TrackLayer]) -> bool:
    return any(layer.module is not None for layer in layers)


def _families_by_module(layers: list[TrackLayer], use_modules: bool) -> dict[str | None, _Families]:
    modules: dict[str | None, _Families] = defaultdict(dict)
    for index, layer in enumerate(layers):
        modules[layer.module if use_modules else None][index] = family(layer)
    return modules


def _pair_in_module(module: str | None, base: _Families, new: _Families) -> list[LayerPair]:
    weighted = None if module is None else _weighted_op_run_differently(base, new)
    base_groups = _grouped(base, weighted)
    new_groups = _grouped(new, weighted)
    pairs = []
    for name in new_groups | base_groups:
        in_base = base_groups.get(name, {})
        in_new = new_groups.get(name, {})
        if in_base and in_new and list(in_base.values()) != list(in_new.values()):
            pairs.append(LayerPair(base=list(in_base), new=list(in_new)))
        else:
            pairs += _one_to_one(in_base, in_new)
    return pairs


def _weighted_op_run_differently(base: _Families, new: _Families) -> str | None:
    """Return the module's one op with weights, if the exports differ in what they run for it.

    One export runs a linear layer as a single kernel, and another with transposes and conversions around it.
    """
    if list(base.values()) == list(new.values()):
        return None
    in_base = [name for name in base.values() if name in kinds.WEIGHTED]
    in_new = [name for name in new.values() if name in kinds.WEIGHTED]
    return in_base[0] if len(in_base) == len(in_new) == 1 else None


def _grouped(families: _Families, weighted: str | None) -> dict[str, _Families]:
    """Group by family, except that whatever serves the `weighted` op goes into its group."""
    groups: dict[str, _Families] = defaultdict(dict)
    for index, name in families.items():
        group = weighted if weighted and _is_part_of_weighted_op(name) else name
        groups[group][index] = name
    return groups


def _is_part_of_weighted_op(name: str) -> bool:
    if name == "conversion":  # The role of a delegate's kernel that has no op of its own.
        return True
    return name in kinds.WEIGHTED or name in kinds.RESHAPES_FOR_PRODUCTS or name in kinds.QUANTIZATION


def _one_to_one(base: _Families, new: _Families) -> list[LayerPair]:
    return [
        LayerPair(base=[] if in_base is None else [in_base], new=[] if in_new is None else [in_new])
        for in_base, in_new in zip_longest(base, new)
    ]
