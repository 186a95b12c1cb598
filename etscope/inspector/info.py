"""What one file holds, and where its bytes go."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from etscope.errors import UsageError
from etscope.etdump import trace as names
from etscope.etdump.console_log import read_log
from etscope.etdump.reader import read_trace
from etscope.etdump.trace import EventOrigin, Trace
from etscope.etrecord import record as members
from etscope.etrecord.graph import Graph, Port, Ref
from etscope.etrecord.record import Record
from etscope.extensions.extensions import NO_EXTENSIONS
from etscope.files.blob import Blob, Source, Sources, open_blob
from etscope.files.kinds import FileKind, recognise, wrong_kind
from etscope.inspector.attribution.listing import native_op
from etscope.program.bundle import Bundle, MethodTestSuite, program_in
from etscope.program.dataflow import tensors_among
from etscope.program.external import read_external_weights, wanted_by_program
from etscope.program.model import KernelCall, LiteralList, Method, Program, Tensor, ValueList
from etscope.program.reader import read_program
from etscope.program.weights_file import read_weights_file
from etscope.support.caller import hint, option
from etscope.support.results import Result, Word
from etscope.support.wording import counted
from etscope.tensors.data import TensorData

_TIMESTAMP_BYTES = 16  # An event's start and end, 64 bits each.
# These limits on a constant method's value fit a list of token ids or a name, but not a table or a chat template.
_ELEMENTS_SHOWN = 16
_CHARACTERS_SHOWN = 200
_SAMPLE_BYTES = 1 << 20  # How much of a trace is searched for a repeated name.


class FactSection(Word):
    FILE = "file"
    SUITE = "suite"
    GRAPH = "graph"
    METHOD = "method"
    EVENTS = "events"
    BACKEND = "backend"
    OPERATOR = "operator"
    SIZE = "size"
    EXTERNAL = "external weight"


@dataclass(frozen=True, kw_only=True)
class FileFact:
    section: FactSection
    method: str | None = None
    name: str
    detail: str | None = None
    count: int | None = None
    bytes: int | None = None
    share: float | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class FileInfo(Result[FileFact]):
    """The `bytes` of the `size` rows add up to the file's size, once unpacked."""

    row_type = FileFact


def file_info(source: Source, data: Sources | None = None) -> FileInfo:
    """`data` is the external weights of a program or a bundle."""
    describers: dict[FileKind, Callable[[Blob], Iterator[FileFact]]] = {
        FileKind.PROGRAM: partial(_describe_program, data=data),
        FileKind.BUNDLE: partial(_describe_bundle, data=data),
        FileKind.DATA: _describe_weights_file,
        FileKind.RECORD: _describe_record,
        FileKind.TRACE: _describe_trace,
        FileKind.LOG: _describe_log,
    }
    blob = open_blob(source)
    kind = recognise(blob)
    if kind not in describers:
        raise wrong_kind(blob, kind, "a trace, record, program, weights file or bundle")
    heading = FileFact(section=FactSection.FILE, name=blob.name, detail=f"{kind.value}, {len(blob.data):,} bytes")
    if data and kind not in (FileKind.PROGRAM, FileKind.BUNDLE):
        raise UsageError(option("data"), f"{blob.name} is not a program, so it has no weights files", "Leave it out.")
    return FileInfo(rows=[heading, *describers[kind](blob)])


def _sizes(blob: Blob, parts: Mapping[str, int], *, rest: str) -> Iterator[FileFact]:
    """Yield the parts, largest first. The part named `rest` gets the bytes that no other has."""
    total = len(blob.data)
    sizes = Counter(parts)
    sizes[rest] += total - sum(parts.values())
    for name, size in sizes.most_common():
        if size:
            yield FileFact(section=FactSection.SIZE, name=name, bytes=size, share=size / total)


def _counts(section: FactSection, method: str | None, counts: Counter[str]) -> Iterator[FileFact]:
    for name, count in counts.most_common():
        yield FileFact(section=section, method=method, name=name, count=count)


# Programs, bundles and weights files.


def _describe_program(blob: Blob, data: Sources | None) -> Iterator[FileFact]:
    program = read_program(blob)
    yield from _program_contents(program)
    yield from _sizes(blob, program.sizes, rest="padding")
    yield from _external_weights(program, data)


def _program_contents(program: Program) -> Iterator[FileFact]:
    for name, method in program.methods.items():
        yield FileFact(section=FactSection.METHOD, name=name, detail=_method_detail(method))
    for name, method in program.methods.items():
        yield from _counts(FactSection.BACKEND, name, Counter(delegate.backend for delegate in method.delegates))
    for name, method in program.methods.items():
        operators = Counter(call.full_name for call in method.instructions if isinstance(call, KernelCall))
        yield from _counts(FactSection.OPERATOR, name, operators)


def _method_detail(method: Method) -> str:
    describe = partial(_type_and_dim_order, method)
    signature = _signature(map(describe, method.inputs), map(describe, method.outputs))
    if method.outputs and not method.inputs and not method.instructions:
        return f"{signature}; returns {', '.join(_constant(method, index) for index in method.outputs)}"
    detail = f"{signature}; {len(method.instructions)} instructions, {sum(method.arena_sizes):,} bytes planned"
    tensors = tensors_among(method, (*method.inputs, *method.outputs))
    if tensors and all(tensor.is_contiguous for tensor in tensors):
        detail += "; inputs and outputs in the default dim order"
    return detail


def _type_and_dim_order(method: Method, index: int) -> str:
    value = method.values[index]
    if isinstance(value, Tensor) and not value.is_contiguous:
        return f"{value.type} in dim order {list(value.dim_order)}"
    return method.describe(index)


def _constant(method: Method, index: int) -> str:
    value = method.values[index]
    if isinstance(value, Tensor):
        if value.data is None or not 0 < value.type.numel <= _ELEMENTS_SHOWN:
            return "a tensor"
        return repr(value.over(value.data).numpy().tolist())
    if isinstance(value, ValueList | LiteralList):
        return f"a list of {len(value.items)}"
    if isinstance(value, str) and len(value) > _CHARACTERS_SHOWN:
        return f"{value[:_CHARACTERS_SHOWN]!r}... ({len(value):,} characters)"
    return repr(value)


def _external_weights(program: Program, data: Sources | None) -> Iterator[FileFact]:
    """List what ships beside the program, so that its own size is not taken for the model's."""

    def fact(name: str, size: int, remark: str) -> FileFact:
        return FileFact(section=FactSection.EXTERNAL, name=name, detail=f"{size:,} bytes{remark}", bytes=size)

    weights = read_external_weights(data)
    weights.require_fit(program, NO_EXTENSIONS)
    missing = weights.missing(wanted_by_program(program, NO_EXTENSIONS))
    missing_bytes = sum(weight.nbytes for weight in missing)
    for blob in weights.files:
        yield fact(blob.name, len(blob.data), "")
    if missing:
        yield fact("not given", missing_bytes, " in .ptd files" + hint("; name them with {data}"))
    if missing or weights.files:
        yield fact("total", sum(program.sizes.values()) + weights.file_bytes + missing_bytes, ", with the program")


def _signature(inputs: Iterable[str], outputs: Iterable[str]) -> str:
    return f"({', '.join(inputs)}) -> ({', '.join(outputs)})"


def _describe_bundle(blob: Blob, data: Sources | None) -> Iterator[FileFact]:
    bundle = Bundle(blob)
    program = read_program(program_in(bundle))
    yield from map(_suite_fact, bundle.suites)
    yield from _program_contents(program)
    cases = [case for suite in bundle.suites for case in suite.test_cases]
    parts = {f"program: {part}": size for part, size in program.sizes.items()}
    parts["test inputs"] = sum(_tensor_bytes(case.inputs) for case in cases)
    parts["expected outputs"] = sum(_tensor_bytes(case.expected_outputs) for case in cases)
    yield from _sizes(blob, parts, rest="tables and padding")
    yield from _external_weights(program, data)


def _suite_fact(suite: MethodTestSuite) -> FileFact:
    def describe(value: Any) -> str:
        return str(value.type) if isinstance(value, TensorData) else repr(value)

    cases = suite.test_cases
    detail = counted(len(cases), "case")
    if cases:
        signature = _signature(map(describe, cases[0].inputs), map(describe, cases[0].expected_outputs))
        detail = f"{signature}; {detail}"
    return FileFact(section=FactSection.SUITE, name=suite.method_name, detail=detail, count=len(cases))


def _tensor_bytes(values: list[Any]) -> int:
    return sum(len(value.data) for value in values if isinstance(value, TensorData))


def _describe_weights_file(blob: Blob) -> Iterator[FileFact]:
    entries = {key: entry.data for key, entry in read_weights_file(blob).items()}
    # Entries with equal content share their bytes, which count once.
    key_by_address = {np.frombuffer(data, np.uint8).ctypes.data: key for key, data in entries.items()}
    parts = {key: len(entries[key]) for key in key_by_address.values()}
    yield from _sizes(blob, parts, rest="index and padding")


# Records.


def _describe_record(blob: Blob) -> Iterator[FileFact]:
    record = Record(blob)
    for name in record.graph_names:
        yield _graph_fact(name, record.graph(name))
    for method, maps in record.methods.items():
        yield FileFact(section=FactSection.METHOD, name=method, detail=f"{len(maps.handles)} mapped instructions")
    for method, maps in record.methods.items():
        yield from _counts(
            FactSection.BACKEND, method, Counter(delegate.backend for delegate in maps.delegates.values())
        )
    for method in record.methods or ["forward"]:
        if graph := record.method_graph(method):
            yield from _counts(FactSection.OPERATOR, method, Counter(node.target for _, node in graph.walk()))
    parts = Counter[str]()
    for member, size in record.stored_sizes().items():
        parts[_part_of_record(record, member)] += size
    yield from _sizes(blob, parts, rest="zip index")


def _graph_fact(name: str, graph: Graph) -> FileFact:
    def describe(port: Port) -> str:
        if isinstance(port.value, Ref):
            return str(graph.types.get(port.value.name, "scalar"))
        return repr(port.value)

    inputs = [describe(port) for port in graph.inputs if port.kind == "user_input"]
    outputs = [describe(port) for port in graph.outputs if port.kind == "user_output"]
    return FileFact(
        section=FactSection.GRAPH, name=name, detail=f"{_signature(inputs, outputs)}; {len(graph.nodes)} nodes"
    )


def _part_of_record(record: Record, member: str) -> str:
    for suffix in (members.STATE_DICT, members.CONSTANTS):
        if member.endswith(suffix):
            return f"weights of {member.removesuffix(suffix)}"
    if member.endswith((members.EXAMPLE_INPUTS, members.REPRESENTATIVE_INPUTS, members.REFERENCE_OUTPUTS)):
        return "example inputs and outputs"
    return "graphs" if member in record.graph_names else "maps"


# Traces, and the console logs that hold them.


def _describe_log(blob: Blob) -> Iterator[FileFact]:
    log = read_log(blob)
    for note in log.notes:
        yield FileFact(section=FactSection.FILE, name="Note", detail=note)
    for trace in log.traces:
        yield from _trace_contents(read_trace(trace))
    parts = {
        "traces, decoded": sum(len(trace.data) for trace in log.traces),
        "debug buffers, decoded": len(log.debug_buffer.data) if log.debug_buffer else 0,
    }
    yield from _sizes(blob, parts, rest="text and base64 overhead")


def _describe_trace(blob: Blob) -> Iterator[FileFact]:
    trace = read_trace(blob)
    yield from _trace_contents(trace)
    parts = {"event names": _name_bytes(blob, trace), "timestamps": _TIMESTAMP_BYTES * len(trace.profile.name)}
    if sum(parts.values()) >= len(blob.data):  # These are estimates, and this file shows them to be wrong.
        parts = {}
    yield from _sizes(blob, parts, rest="event tables, value descriptions and offsets")


def _trace_contents(trace: Trace) -> Iterator[FileFact]:
    logged = _runtime_event_counts(trace)
    events = {
        "runs": logged[names.WHOLE_RUN],
        "method loads": logged[names.INIT_METHOD],
        "delegate calls": logged[names.DELEGATE_CALL],
        "delegate kernel events": int((trace.profile.origin != EventOrigin.RUNTIME).sum()),
        "captured values": len(trace.debug.kind),
        "allocations": len(trace.allocations.size),
    }
    for name, count in events.items():
        yield FileFact(section=FactSection.EVENTS, name=name, count=count)
    operators = Counter[str]()
    for name, count in logged.items():
        if names.is_kernel_name(name):
            operators[native_op(name)] += count
    yield from _counts(FactSection.OPERATOR, None, operators)


def _runtime_event_counts(trace: Trace) -> Counter[str]:
    """Count events by name, without the events that delegates logged."""
    codes, counts = np.unique(trace.profile.name[trace.profile.origin == EventOrigin.RUNTIME], return_counts=True)
    return Counter(dict(zip(map(trace.text, codes.tolist()), counts.tolist(), strict=True)))


def _name_bytes(blob: Blob, trace: Trace) -> int:
    """The C++ runtime writes an event's name anew each time; other writers store each name once."""
    lengths = np.array([*map(len, trace.strings), 0])  # The 0 is for the code -1, which stands for no text.
    uses = _runtime_event_counts(trace)[names.OPERATOR_CALL]
    copies = bytes(blob.data[:_SAMPLE_BYTES]).count(names.OPERATOR_CALL.encode())
    if copies <= 1 and uses > 2:
        return int(lengths.sum())
    return int(lengths[trace.profile.name].sum() + lengths[trace.profile.metadata].sum())
