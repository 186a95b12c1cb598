"""What etscope says about a release's stored files. The release's own answers are stored beside them."""

import json

import etscope

TABLES = {
    "event": lambda inspector: inspector.table("event"),
    "module": lambda inspector: inspector.table("module"),
    "op": lambda inspector: inspector.table("op"),
    "source": lambda inspector: inspector.table("source"),
    "backend": lambda inspector: inspector.table("backend"),
    "method": lambda inspector: inspector.table("method"),
    "run": lambda inspector: inspector.table("run"),
    "memory": lambda inspector: inspector.memory(),
    "weights": lambda inspector: inspector.memory("weights"),
}


def rows(table):
    return json.loads(table.to_json(orient="records", double_precision=12))


def tables(capture):
    inspector = etscope.Inspector.open(capture)
    return {name: rows(make(inspector)) for name, make in TABLES.items()}


def table_shapes(folder):
    """The columns, their types and the `attrs` of every public table."""
    inspector = etscope.Inspector.open(folder / "fused")
    comparison = etscope.diff(folder / "baseline.json", inspector)
    made = {name: make(inspector) for name, make in TABLES.items()} | {
        "span": inspector.table("span"),
        "triage": inspector.triage(),
        "delegation": inspector.delegation(),
        "roofline": inspector.roofline(),
        "timeline": inspector.timeline(),
        "graph": inspector.graph(),
        "arena": inspector.memory("arena"),
        "allocation": inspector.memory("allocation"),
        "tensors": inspector.tensors(),
        "numerics": inspector.numerics(),
        "compare_values": inspector.compare_values(),
        "quantization_error": etscope.Inspector.open(folder / "int8").quantization_error(),
        "check": inspector.check({"max_ms": 1e6}),
        "diff rows": comparison.rows,
        "diff methods": comparison.methods,
        "verification": etscope.bundled_program.verify(folder / "cases.bpte").rows,
        "load_many": etscope.load_many([folder / "fused"]),
    }
    return {
        name: {
            "columns": {column: str(dtype) for column, dtype in table.dtypes.items()},
            "attrs": {key: type(value).__name__ for key, value in table.attrs.items()},
        }
        for name, table in made.items()
    }
