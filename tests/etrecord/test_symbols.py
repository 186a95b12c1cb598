import pytest

from etscope.etrecord.graph import Graph, SymbolicSize
from etscope.etrecord.symbols import evaluate, solve


@pytest.mark.parametrize(
    "expression, value",
    [
        ("16*s0", 112),
        ("((s0 - 1)//2) + 1", 4),
        ("Max(1, s0**2 - 50)", 1),
        ("Mul(Integer(4), FloorDiv(Symbol('s0', positive=True, integer=True), Integer(2)))", 12),
        ("CeilToInt(IntTrueDiv(s0, 2))", 4),
        ("s0/2", None),
        ("s0 + u3", None),
        ("s0//0", None),
        ("9**9**9", None),
        ("((((s0**8)**8)**8)**8)**8", None),
        ("__import__('os').getpid()", None),
        ("Max()", None),
        ("-" * 590 + "1 +", None),
        ("(" * 5000, None),
    ],
)
def test_an_expression_is_worked_out_or_refused(expression, value):
    assert evaluate(expression, {"s0": 7}) == value


@pytest.mark.parametrize(
    "sizes, shape, symbols",
    [
        (["s0 + s1", "s1", "3"], (9, 4, 3), {"s0": 5, "s1": 4}),
        (["2*s0 + 1"], (9,), {"s0": 4}),
        (["s0//2"], (4,), {}),
        (["s0", "s0"], (4, 5), None),
        (["s0", "3"], (4, 2), None),
    ],
)
def test_symbols_follow_only_from_shapes_that_settle_them(sizes, shape, symbols):
    graph = Graph([], [], [], symbolic_sizes={"x": [SymbolicSize(size, None) for size in sizes]})
    assert solve(graph, [("x", shape)]) == symbols
