"""What one file holds, and where its bytes go."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from etscope.etdump import trace as names
from etscope.etdump.console_log import extract
from etscope.etdump.reader import read_trace
from etscope.etdump.trace import Origin
from etscope.etrecord import record as members
from etscope.etrecord.graph import Graph, Port, Ref
from etscope.etrecord.record import Record
from etscope.files.blob import Blob, Source, open_blob
from etscope.files.kinds import Kind, recognise, wrong_kind
from etscope.inspector.attribution.listing import native_op
from etscope.program.bundle import Bundle, program_in
from etscope.program.model import KernelCall, Program
from etscope.program.reader import read_external_data, read_program
from etscope.support.frames import REAL, TEXT, WHOLE, make_table
from etscope.tensors.data import TensorData

_Rows = Iterator[dict[str, Any]]


def file_info(source: Source) -> pd.DataFrame:
    """One row per fact, by `section`. The `bytes` of the `size` rows add up to the file's size, once unpacked."""
    blob = open_blob(source)
    kind = recognise(blob)
    describers = {
        Kind.TRACE: _trace,
        Kind.RECORD: _record,
        Kind.PROGRAM: _program_file,
        Kind.DATA: _data,
        Kind.LOG: _log,
        Kind.BUNDLE: _bundle,
    }
    if kind not in describers:
        raise wrong_kind(blob, kind, "a trace, record, program, weights file or bundle")
    rows = [
        {"section": "file", "name": blob.name, "detail": f"{kind.value}, {len(blob.data):,} bytes"},
        *describers[kind](blob),
    ]
    columns = {
        "section": TEXT,
        "method": TEXT,
        "name": TEXT,
        "detail": TEXT,
        "count": WHOLE,
        "bytes": WHOLE,
        "share": REAL,
    }
    return make_table(rows, columns)


def _sizes(parts: dict[str, int], total: int, rest: str) -> _Rows:
    parts = parts | {rest: parts.get(rest, 0) + total - sum(parts.values())}
    for name, size in sorted(parts.items(), key=lambda part: -part[1]):
        if size:
            yield {"section": "size", "name": name, "bytes": size, "share": size / total}


def _counts(section: str, method: str | None, counts: Counter[str]) -> _Rows:
    return (
        {"section": section, "method": method, "name": name, "count": count} for name, count in counts.most_common()
    )


def _program_file(blob: Blob) -> _Rows:
    program = read_program(blob)
    yield from _program(program)
    yield from _sizes(program.sizes, len(blob.data), "padding")


def _program(program: Program) -> _Rows:
    for name, method in program.methods.items():
        inputs, outputs = (", ".join(map(method.describe, ports)) for ports in (method.inputs, method.outputs))
        detail = (
            f"({inputs}) -> ({outputs}); {len(method.instructions)} instructions, "
            f"{sum(method.arena_sizes):,} bytes planned"
        )
        yield {"section": "method", "name": name, "detail": detail}
    for name, method in program.methods.items():
        yield from _counts("backend", name, Counter(delegate.backend for delegate in method.delegates))
    for name, method in program.methods.items():
        yield from _counts(
            "operator", name, Counter(call.full_name for call in method.instructions if isinstance(call, KernelCall))
        )


def _bundle(blob: Blob) -> _Rows:
    def describe(values: list[Any]) -> str:
        return ", ".join(str(value.type) if isinstance(value, TensorData) else repr(value) for value in values)

    bundle = Bundle(blob)
    program, parts = read_program(program_in(bundle)), Counter[str]()
    for suite in bundle.suites:
        cases = suite.test_cases
        detail = f"({describe(cases[0].inputs)}) -> ({describe(cases[0].expected_outputs)}); " if cases else ""
        yield {
            "section": "suite",
            "name": suite.method_name,
            "detail": f"{detail}{len(cases)} cases",
            "count": len(cases),
        }
        for case in cases:
            for part, values in (("test inputs", case.inputs), ("expected outputs", case.expected_outputs)):
                parts[part] += sum(len(value.data) for value in values if isinstance(value, TensorData))
    yield from _program(program)
    yield from _sizes(
        {f"program: {part}": size for part, size in program.sizes.items()} | parts, len(blob.data), "tables and padding"
    )


def _data(blob: Blob) -> _Rows:
    entries = read_external_data(blob)
    # Entries with equal content share their bytes.
    distinct = {np.frombuffer(data, np.uint8).ctypes.data: (key, len(data)) for key, data in entries.items()}
    yield from _sizes(dict(distinct.values()), len(blob.data), "index and padding")


def _record(blob: Blob) -> _Rows:
    record = Record(blob)
    for name in record.graph_names:
        graph = record.graph(name)
        inputs, outputs = _signature(graph, graph.inputs, "user_input"), _signature(graph, graph.outputs, "user_output")
        yield {"section": "graph", "name": name, "detail": f"({inputs}) -> ({outputs}); {len(graph.nodes)} nodes"}
    for method, maps in record.methods.items():
        yield {"section": "method", "name": method, "detail": f"{len(maps.handles)} mapped instructions"}
    for method, maps in record.methods.items():
        yield from _counts("backend", method, Counter(delegate.backend for delegate in maps.delegates.values()))
    for method in record.methods or ["forward"]:
        if edge := record.method_graph(method):
            yield from _counts("operator", method, Counter(node.target for _, node in edge.walk()))
    parts = Counter[str]()
    for name, size in record.stored_sizes().items():
        weights = name.endswith((members.STATE_DICT, members.CONSTANTS))
        examples = name.endswith((members.EXAMPLE_INPUTS, members.REPRESENTATIVE_INPUTS, members.REFERENCE_OUTPUTS))
        owner = name.removesuffix(members.STATE_DICT).removesuffix(members.CONSTANTS)
        parts[
            f"weights of {owner}"
            if weights
            else "example inputs and outputs"
            if examples
            else "graphs"
            if name in record.graph_names
            else "maps"
        ] += size
    yield from _sizes(parts, len(blob.data), "zip index")


def _signature(graph: Graph, ports: list[Port], kind: str) -> str:
    values = (port.value for port in ports if port.kind == kind)
    return ", ".join(
        str(graph.types.get(value.name, "scalar")) if isinstance(value, Ref) else repr(value) for value in values
    )


def _log(blob: Blob) -> _Rows:
    traces, buffers = extract(blob)
    for trace in traces:
        yield from (row for row in _trace(trace) if row["section"] != "size")
    yield from _sizes(
        {
            "traces, decoded": sum(len(each.data) for each in traces),
            "debug buffers, decoded": sum(len(each.data) for each in buffers),
        },
        len(blob.data),
        "text and base64 overhead",
    )


def _trace(blob: Blob) -> _Rows:
    trace = read_trace(blob)
    profile = trace.profile

    def tally(codes: np.ndarray) -> Counter[str]:
        distinct, counts = np.unique(codes, return_counts=True)
        return Counter(
            {trace.text(code): count for code, count in zip(distinct.tolist(), counts.tolist(), strict=True)}
        )

    own, kernels = (
        tally(profile.name[profile.origin == Origin.RUNTIME]),
        tally(profile.name[profile.origin != Origin.RUNTIME]),
    )
    events = {
        "runs": own[names.WHOLE_RUN],
        "method loads": own[names.INIT_METHOD],
        "delegate calls": own[names.DELEGATE_CALL],
        "delegate kernel events": kernels.total(),
        "captured values": len(trace.debug.kind),
        "allocations": len(trace.allocations.size),
    }
    yield from ({"section": "events", "name": name, "count": count} for name, count in events.items())
    operators = Counter[str]()
    for name, count in own.items():
        if name.startswith(names.NATIVE_PREFIX):
            operators[native_op(name)] += count
    yield from _counts("operator", None, operators)
    # The C++ runtime writes an event's name anew each time; other writers share it.
    lengths = np.array([len(text) for text in trace.strings] + [0])
    text = int(lengths[profile.name].sum() + lengths[profile.metadata].sum())
    shared = (
        trace.strings and bytes(blob.data[: 1 << 20]).count(names.OPERATOR_CALL.encode()) < 2 < own[names.OPERATOR_CALL]
    )
    parts = {"event names": int(lengths.sum()) if shared else text, "timestamps": 16 * len(profile.name)}
    yield from _sizes(
        parts if sum(parts.values()) < len(blob.data) else {},
        len(blob.data),
        "event tables, value descriptions and offsets",
    )
