"""Pair the layers of two exports by module and op."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import zip_longest

from etscope.inspector.regression.sample import Layer

_SAME_OP = {
    "addmm": "linear",
    "mm": "linear",
    "max_pool2d_with_indices": "max_pool2d",
    "et_view": "view_copy",
    "_clone_dim_order": "clone",
    "_to_dim_order_copy": "_to_copy",
}
_WEIGHTED = ("linear", "convolution")
_HELPERS = (
    "permute_copy",
    "view_copy",
    "expand_copy",
    "t_copy",
    "quantize",
    "dequantize",
    "choose_qparams",
    "conversion",
)


@dataclass
class Pair:
    """Indices into each side's layers. Several are compared as their sum; none means added or removed."""

    base: list[int]
    new: list[int]


def kernel_name(layer: Layer) -> str:
    return re.sub(r" #\d+$", "", layer.name)


def family(layer: Layer) -> str:
    return _SAME_OP.get(layer.op or "", layer.op) or layer.role or kernel_name(layer)


def pair_layers(base: list[Layer], new: list[Layer]) -> list[Pair]:
    if len(base) == len(new) and all(map(_same_work, base, new)):
        return [Pair([index], [index]) for index in range(len(new))]
    # Modules can be used only if both sides know them.
    by_module = all(any(layer.module is not None for layer in side) for side in (base, new))
    groups: dict[str | None, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, layers in enumerate((base, new)):
        for index, layer in enumerate(layers):
            groups[layer.module if by_module else None][side].append(index)
    return [pair for module, (old, young) in groups.items() for pair in _within(module, old, young, base, new)]


def _same_work(a: Layer, b: Layer) -> bool:
    return (a.instruction, a.name) == (b.instruction, b.name) and (a.module == b.module or None in (a.module, b.module))


def _within(module: str | None, old: list[int], young: list[int], base: list[Layer], new: list[Layer]) -> list[Pair]:
    keys = [[family(layers[index]) for index in indices] for indices, layers in ((old, base), (young, new))]
    weighted = [[key for key in side if key in _WEIGHTED] for side in keys]
    if module is not None and keys[0] != keys[1] and len(weighted[0]) == len(weighted[1]) == 1:
        # One export runs a linear layer as a single kernel, and another with transposes and conversions around it.
        keys = [
            [weighted[0][0] if key.startswith(_HELPERS) or key in _WEIGHTED else key for key in side] for side in keys
        ]
    pairs = []
    for key in dict.fromkeys(keys[1] + keys[0]):
        a, b = (
            [index for index, each in zip(indices, side, strict=True) if each == key]
            for indices, side in zip((old, young), keys, strict=True)
        )
        if a and b and (len(a) != len(b) or [family(base[i]) for i in a] != [family(new[i]) for i in b]):
            pairs.append(Pair(a, b))
        else:
            pairs += [Pair([] if i is None else [i], [] if j is None else [j]) for i, j in zip_longest(a, b)]
    return pairs
