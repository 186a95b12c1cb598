"""Work out symbolic sizes, such as `16*s0`. An expression comes from a file, so it is parsed and never run."""

import ast
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache, reduce

from etscope.etrecord.graph import Graph, Ref

Symbols = Mapping[str, int]

_MAX_LENGTH = 600  # Real expressions are far shorter, and this keeps their nesting within Python's limits.
_MAX_VALUE = 1 << 56
_MAX_EXPONENT = 8
_CACHED_EXPRESSIONS = 4096  # Bounded, since they come from files.


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    if exponent.denominator != 1 or abs(exponent) > _MAX_EXPONENT:
        raise ValueError(exponent)
    return base ** int(exponent)


_OPERATORS: Mapping[type, Callable[..., Fraction | int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
}
# The names that sympy and torch print, in both their plain form and their `srepr`.
_FUNCTIONS: Mapping[str, Callable[..., Fraction | int]] = {
    "Add": lambda *terms: reduce(operator.add, terms),
    "Mul": lambda *factors: reduce(operator.mul, factors),
    "Max": max,
    "Min": min,
    "Abs": abs,
    **dict.fromkeys(("Integer", "Identity", "ToFloat"), operator.pos),
    **dict.fromkeys(("Rational", "IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("Pow", "PowByNatural"), _power),
    **dict.fromkeys(("floor", "FloorToInt"), math.floor),
    **dict.fromkeys(("ceiling", "CeilToInt"), math.ceil),
    "TruncToInt": math.trunc,
}


def evaluate(expression: str, symbols: Symbols) -> int | None:
    """Return its value, or None if it has a symbol with no value, is not understood, or is not a whole number."""
    tree = _parsed(expression)
    if tree is None:
        return None
    try:
        value = _value(tree, symbols)
    except (LookupError, ValueError, TypeError, ZeroDivisionError, RecursionError):
        return None
    return int(value) if value.denominator == 1 else None


def symbols_in(expression: str) -> set[str]:
    tree = _parsed(expression)
    names = {_symbol_name(node) for node in ast.walk(tree)} if tree else set()
    return {name for name in names if name and name != "Symbol" and name not in _FUNCTIONS}


def sizes_of(graph: Graph, name: str) -> list[str]:
    """The expression for each size of a tensor; a fixed one is its digits."""
    if name in graph.symbolic_sizes:
        return [size.expression for size in graph.symbolic_sizes[name]]
    return [str(size) for size in graph.types[name].shape] if name in graph.types else []


def input_names(graph: Graph) -> list[str]:
    """Name the caller's inputs, in order. A literal's name is empty."""
    values = (port.value for port in graph.inputs if port.kind == "user_input")
    return [value.name if isinstance(value, Ref) else "" for value in values]


def shape_of(graph: Graph, name: str, symbols: Symbols) -> tuple[int, ...] | None:
    """A tensor's shape when the symbols have those values, or None if they do not settle it."""
    if name not in graph.symbolic_sizes:
        return graph.types[name].shape
    sizes = [evaluate(expression, symbols) for expression in sizes_of(graph, name)]
    known = tuple(size for size in sizes if size is not None and size >= 0)
    return known if len(known) == len(sizes) else None


def solve(graph: Graph, shapes: Iterable[tuple[str, Sequence[int]]]) -> dict[str, int] | None:
    """The symbols' values that give these tensors these shapes, as far as they follow; None if no values can."""
    equations: list[tuple[str, int]] = []
    for name, shape in shapes:
        expressions = sizes_of(graph, name)
        if len(expressions) != len(shape):
            return None
        equations += zip(expressions, shape, strict=True)
    symbols: dict[str, int] = {}
    for expression, size in sorted(equations, key=lambda equation: len(symbols_in(equation[0]))):
        unknown = symbols_in(expression) - symbols.keys()
        if len(unknown) == 1:
            symbols |= _solved_for(unknown.pop(), expression, size, symbols)
    fits = all(evaluate(expression, symbols) in (size, None) for expression, size in equations)
    return symbols if fits else None


def _solved_for(name: str, expression: str, size: int, symbols: Symbols) -> dict[str, int]:
    """Solve for one symbol, if the size is linear in it, as in `2*s0 + 1`. Several values give the same `s0//2`."""

    def size_at(value: int) -> int | None:
        return evaluate(expression, {**symbols, name: value})

    at_one, at_two = size_at(1), size_at(2)
    if at_one is None or at_two is None or at_one == at_two:
        return {}
    step = at_two - at_one
    value = 1 + (size - at_one) // step
    is_the_only_one = [size_at(value + offset) for offset in (-1, 0, 1)] == [size - step, size, size + step]
    return {name: value} if is_the_only_one else {}


@lru_cache(maxsize=_CACHED_EXPRESSIONS)
def _parsed(expression: str) -> ast.expr | None:
    if len(expression) > _MAX_LENGTH:
        return None
    try:
        return ast.parse(expression, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _symbol_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name) | ast.Call(func=ast.Name(id="Symbol"), args=[ast.Constant(value=str(name))]):
            return name
    return None


def _value(node: ast.expr, symbols: Symbols) -> Fraction:
    value: Fraction | int
    match node:
        case _ if name := _symbol_name(node):
            value = symbols[name]
        case ast.Constant(value=int(number)):
            value = number
        case ast.UnaryOp(op=op, operand=operand):
            value = _OPERATORS[type(op)](_value(operand, symbols))
        case ast.BinOp(left=left, op=op, right=right):
            value = _OPERATORS[type(op)](_value(left, symbols), _value(right, symbols))
        case ast.Call(func=ast.Name(id=function), args=arguments):
            value = _FUNCTIONS[function](*(_value(argument, symbols) for argument in arguments))
        case _:
            raise ValueError(node)
    if max(abs(value.numerator), value.denominator) > _MAX_VALUE:
        raise ValueError(value)
    return Fraction(value)
