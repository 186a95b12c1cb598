"""A dynamic program's sizes, and inputs of other sizes that are made from its example."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from .programs import user_inputs

LEAST, MIDDLE, LARGEST = "least", "middle", "largest"
_MOST_ELEMENTS = 1 << 29  # In one tensor. Beyond 2 GB, a check could take more memory than the export does.

Shape = tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class ResizedInputs:
    shapes: list[Shape]  # Of the tensor inputs.
    inputs: list[Any] | None  # None if they would be too large.


class Sizes:
    """Make it before lowering, which may fix a symbol for good in the program that it is given."""

    def __init__(self, program: ExportedProgram, example: Sequence[Any]) -> None:
        self._program = program
        self._example = example
        self._symbols: dict[Any, dict[str, int]] = {}
        dynamic = [size for node in user_inputs(program) for size in _dims(node) if isinstance(size, torch.SymInt)]
        # Where two inputs share a dimension, each has a symbol, and only one of those has a range.
        known = dynamic[0].node.shape_env.replacements if dynamic else {}
        self._aliases = {symbol: same for symbol, same in known.items() if symbol not in program.range_constraints}
        for size in dynamic:
            expression = self._expression(size)
            symbol, *others = expression.free_symbols or [None]
            # Any other size, such as a sum of two, follows from those that are linear in one symbol.
            if symbol is not None and not others and expression.coeff(symbol).is_positive:
                traced = int((size.node.hint - expression.subs(symbol, 0)) // expression.coeff(symbol))
                self._symbols[symbol] = _sizes_within(program.range_constraints.get(symbol), traced)

    def shape(self, node: Node, size: str) -> Shape | None:
        """Return its shape at LEAST, MIDDLE or LARGEST, or None if that depends on the data."""
        values = {symbol: sizes[size] for symbol, sizes in self._symbols.items()}
        dims = [dim if isinstance(dim, int) else self._expression(dim).xreplace(values) for dim in _dims(node)]
        return None if any(getattr(dim, "free_symbols", ()) for dim in dims) else tuple(map(int, dims))

    def bounds(self, node: Node) -> dict[int, tuple[int, int]]:
        """Return the least and the largest size of each dynamic dimension."""
        ends = zip(self.shape(node, LEAST) or (), self.shape(node, LARGEST) or (), strict=True)
        return {axis: (low, high) for axis, (low, high) in enumerate(ends) if low < high}

    def resized(self) -> Iterator[ResizedInputs]:
        """Yield inputs of each size that is not the example's."""
        seen = [[tuple(value.shape) for value in self._example if torch.is_tensor(value)]]
        pairs = list(zip(user_inputs(self._program), self._example, strict=True))
        are_known = self._symbols and all(self.shape(node, LEAST) is not None for node, _ in pairs)
        for size in (LEAST, MIDDLE, LARGEST) if are_known else ():
            wanted = [(value, self.shape(node, size) or ()) for node, value in pairs]
            shapes = [shape for value, shape in wanted if torch.is_tensor(value)]
            if shapes in seen:
                continue
            seen.append(shapes)
            if self._most_elements(size) > _MOST_ELEMENTS:
                yield ResizedInputs(shapes=shapes, inputs=None)
            else:
                yield ResizedInputs(shapes=shapes, inputs=[_resized(value, shape) for value, shape in wanted])

    def _expression(self, size: torch.SymInt) -> Any:
        """Return the size as it was exported, since `expr` includes whatever was learnt later."""
        return size.node._expr.xreplace(self._aliases).xreplace(self._aliases)

    def _most_elements(self, size: str) -> int:
        alike = {str(_dims(node)): node for node in self._program.graph.nodes}
        return max(math.prod(self.shape(node, size) or ()) for node in alike.values())


def _dims(node: Node) -> Sequence[Any]:
    return getattr(node.meta.get("val"), "shape", ())


def _sizes_within(bounds: Any, traced: int) -> dict[str, int]:
    """ExecuTorch takes the example's size as the bound of one that has none."""
    least = max(int(bounds.lower), 1) if bounds else traced
    largest = int(bounds.upper) if bounds and bounds.upper < 2**62 else traced
    return {LEAST: least, MIDDLE: min((least + largest) // 2 | 1, largest), LARGEST: largest}


def _resized(example: Any, shape: Shape) -> Any:
    """Repeat or cut the example's elements, so that ids and masks stay valid. Positions go on counting."""
    if not torch.is_tensor(example):
        return example
    tensor = example.detach()
    for axis, size in enumerate(shape):
        if size == tensor.shape[axis]:
            continue
        steps = torch.arange(size)
        if tensor.dtype in (torch.int32, torch.int64) and (tensor.diff(dim=axis) == 1).all():
            along = [size if other == axis else 1 for other in range(len(shape))]
            tensor = tensor.narrow(axis, 0, 1) + steps.to(tensor.dtype).view(along)
        else:
            tensor = tensor.index_select(axis, steps % tensor.shape[axis])
    return tensor.clone()
