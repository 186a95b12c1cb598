"""The program's memory: its plan, its weights, and what the trace saw allocated."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from etscope.capture.opening import Capture
from etscope.errors import UsageError
from etscope.etrecord.layers import Layer, principal
from etscope.etrecord.provenance import common_ancestor
from etscope.inspector.attribution.delegates import event_reader, reading_payload
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.profile import Profile
from etscope.program.dataflow import accesses
from etscope.program.lifetimes import Lifetime, lifetimes
from etscope.program.model import DelegateCall, Tensor
from etscope.support.frames import FLAG, REAL, TEXT, WHOLE, make_table, records, with_notes
from etscope.support.garbage import gc_paused
from etscope.support.results import Table, unconverted

VIEWS = ("tensor", "arena", "weights", "allocation")
_TENSORS = {
    "method": TEXT,
    "arena": "int64",
    "offset": WHOLE,
    "bytes": WHOLE,
    "first_instruction": "int64",
    "last_instruction": "int64",
}
_TENSORS |= {"module": TEXT, "at_peak": FLAG, "op": TEXT, "tensor": TEXT, "role": TEXT, "source": TEXT}
_ARENAS = {
    "method": TEXT,
    "arena": "int64",
    "bytes": WHOLE,
    "peak_bytes": WHOLE,
    "peak_instruction": "int64",
    "gap_bytes": WHOLE,
}
_HUGE = 1 << 56


@gc_paused()
def memory_table(profile: Profile, by: str, method: str | None) -> Table:
    profile.capture.require_unchanged()
    return unconverted(_memory(profile.capture, profile.models, by, method))


def _memory(capture: Capture, models: Mapping[str, MethodModel], by: str, method: str | None) -> pd.DataFrame:
    if by not in VIEWS:
        raise UsageError("--by", f"{by} is not a view of memory", f"Choose one of {', '.join(VIEWS)}.")
    if by == "allocation":
        return _allocations(capture)
    program = capture.require_program("memory")
    if method not in (None, *models):
        raise UsageError(program.name, f"there is no method {method}", f"Its methods: {', '.join(models)}.")
    chosen = [model for name, model in models.items() if method in (None, name)]
    notes = [] if capture.record else ["No ETRecord: with one (--etrecord), rows get their module."]
    if by == "weights":
        return with_notes(_weights(capture, chosen), notes)
    tensors, arenas = list[dict[str, Any]](), list[dict[str, Any]]()
    for model in chosen:
        _add_plan(program.name, model, tensors, arenas)
    if backends := sorted({each.backend for model in chosen if model.method for each in model.method.delegates}):
        notes.append(
            f"The plan ends at each delegate's boundary: {', '.join(backends)} allocates its inner tensors, "
            "its workspace and any repacked copy of its weights out of sight."
        )
    if any(row["tensor"].endswith("*") for row in tensors):
        notes.append("Dynamic tensors (*) are planned at their upper bounds.")
    summary = make_table(arenas, _ARENAS, notes)
    tensors.sort(key=lambda row: (not row["at_peak"], -row["bytes"]))
    return summary if by == "arena" else with_notes(make_table(tensors, _TENSORS), notes, arenas=records(summary))


def _add_plan(name: str, model: MethodModel, tensors: list[dict[str, Any]], arenas: list[dict[str, Any]]) -> None:
    method = model.method
    assert method is not None and model.listing is not None
    by_arena: dict[int, list[dict[str, Any]]] = defaultdict(list)
    for index, life in lifetimes(method).items():
        tensor = method.values[index]
        assert isinstance(tensor, Tensor)
        if tensor.placement is None:
            continue
        if max(tensor.placement.offset, tensor.type.nbytes) > _HUGE:
            raise UsageError(
                name,
                f"its plan puts a {tensor.type} at offset {tensor.placement.offset}, which cannot be",
                "Copy or export it again.",
            )
        layer, entry = _maker(model, life, tensor), model.listing.get(-1 if life.writer is None else life.writer)
        role = (
            "state"
            if life.is_state
            else "input"
            if index in method.inputs
            else "output"
            if index in method.outputs
            else "temporary"
        )
        row = {
            "method": method.name,
            "arena": tensor.placement.arena,
            "offset": tensor.placement.offset,
            "bytes": tensor.type.nbytes,
        }
        row |= {
            "first_instruction": life.first,
            "last_instruction": life.last,
            "module": layer.module,
            "source": layer.source,
        }
        by_arena[tensor.placement.arena].append(
            row | {"op": entry and (entry.op or entry.backend), "tensor": str(tensor.type), "role": role}
        )
    for arena in sorted(by_arena.keys() | {number for number, size in enumerate(method.arena_sizes) if size}):
        size = method.arena_sizes[arena] if arena < len(method.arena_sizes) else 0
        moment, peak = _peak(by_arena[arena], len(method.instructions))
        arenas.append(
            {
                "method": method.name,
                "arena": arena,
                "bytes": size,
                "peak_bytes": peak,
                "peak_instruction": moment,
                "gap_bytes": size - peak,
            }
        )
        tensors += [
            row | {"at_peak": row["first_instruction"] <= moment <= row["last_instruction"]} for row in by_arena[arena]
        ]


def _peak(rows: list[dict[str, Any]], instructions: int) -> tuple[int, int]:
    """When the most bytes are alive, and how many. No plan for this order of instructions can be smaller."""
    change, taken_until = np.zeros(instructions + 2), dict[tuple[int, int], int]()
    for row in sorted(rows, key=lambda row: row["first_instruction"]):
        place = row["offset"], row["bytes"]  # An in-place op's result lies on its input, and counts once.
        start = max(row["first_instruction"], taken_until.get(place, -1) + 1)
        if start <= row["last_instruction"]:
            change[[start, row["last_instruction"] + 1]] += row["bytes"], -row["bytes"]
            taken_until[place] = row["last_instruction"]
    alive = np.cumsum(change)
    return int(alive.argmax()), int(min(alive.max(), _HUGE))


def _maker(model: MethodModel, life: Lifetime, tensor: Tensor) -> Layer:
    if life.writer is None:
        return Layer(tensor.name.rpartition(".")[0] if tensor.name and life.is_state else None)
    if model.graph is None or life.writer not in model.maps.delegates:
        link = model.links({}).by_instruction.get(life.writer)
        return link.layer if link else Layer()
    graph, handles = model.graph.graph, set(model.maps.handles.get(life.writer, ()))
    fitting = [
        node
        for node in model.graph.nodes(tuple(handles))
        if any(each.dynamic or each.shape == tensor.shape for each in model.graph.output_types(node))
    ]
    leaving = [
        node
        for node in fitting
        if not set(graph.output_names).isdisjoint(node.outputs)
        or any(user.handle not in handles for user in graph.users(node))
    ]
    layers = {
        (layer.module, layer.source) for layer in map(model.graph.layer, leaving or fitting) if layer.module is not None
    }
    return Layer(*layers.pop()) if len(layers) == 1 else Layer(common_ancestor({str(module) for module, _ in layers}))


def _weights(capture: Capture, models: list[MethodModel]) -> pd.DataFrame:
    sizes, seen = Counter[tuple[str | None, str]](), set[Any]()
    for model in models:
        for key, module, place, size in _stored(capture, model):
            if key not in seen:  # A weight that layers share counts for the first.
                seen.add(key)
                sizes[module, place] += min(size, _HUGE)
    total = sum(sizes.values()) or 1
    rows = (
        {"module": module, "stored_in": place, "bytes": min(size, _HUGE), "share": size / total}
        for (module, place), size in sizes.most_common()
    )
    return make_table(rows, {"module": TEXT, "stored_in": TEXT, "bytes": WHOLE, "share": REAL})


def _stored(capture: Capture, model: MethodModel) -> Iterator[tuple[Any, str | None, str, int]]:
    method, links = model.method, model.links({}).by_instruction
    assert method is not None and capture.program is not None
    for number, (instruction, access) in enumerate(zip(method.instructions, accesses(method), strict=True)):
        for tensor in (
            value for index in access.reads if isinstance(value := method.values[index], Tensor) and value.is_constant
        ):
            key = tensor.name if tensor.data is None else np.frombuffer(tensor.data, np.uint8).ctypes.data
            module = links[number].layer.module if number in links else tensor.name.rpartition(".")[0] or None
            yield key, module, "weights file" if tensor.external else "constants", tensor.type.nbytes
        if isinstance(instruction, DelegateCall):
            delegate = method.delegates[instruction.delegate]
            with reading_payload(capture.program.name, model, number):
                listed = event_reader(delegate.backend).weights(delegate.payload, capture.named_data)
            for handle, name, size in listed or [(None, str(id(delegate.payload)), len(delegate.payload))]:
                node = principal(model.graph.nodes((handle,))) if model.graph and handle is not None else None
                yield name, model.graph.layer(node).module if model.graph and node else None, delegate.backend, size


def _allocations(capture: Capture) -> pd.DataFrame:
    trace, totals = capture.trace, dict[tuple[str, str], list[int]]()
    if trace is not None:
        named: dict[int, list[str]] = defaultdict(list)
        for block, code in zip(trace.allocators.block.tolist(), trace.allocators.name.tolist(), strict=True):
            named[block].append(trace.text(code))
        for block, number, size in zip(*(column.tolist() for column in vars(trace.allocations).values()), strict=True):
            name = named[block][number - 1] if 0 < number <= len(named[block]) else f"allocator {number}"
            totals.setdefault((trace.text(trace.blocks.name[block]), name), []).append(size)
    rows = [
        {
            "block": block,
            "allocator": name,
            "count": len(sizes),
            "bytes": max(min(sum(sizes), _HUGE), 0),
            "largest_bytes": max(sizes),
        }
        for (block, name), sizes in totals.items()
    ]
    notes = (
        []
        if rows
        else ["There are no allocation events; an application logs them through its tracer's track_allocation."]
    )
    return make_table(
        rows, {"block": TEXT, "allocator": TEXT, "count": "int64", "bytes": WHOLE, "largest_bytes": WHOLE}, notes
    )
