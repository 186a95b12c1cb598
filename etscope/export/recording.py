"""Write an ETRecord."""

import json
import zipfile
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import torch

from etscope.etrecord import record as members
from etscope.etrecord.graph import UNRECORDED_KEY
from etscope.etrecord.graph_writer import encode_graph
from etscope.etrecord.record import MethodMap
from etscope.export.tracing import Example, TracedMethod
from etscope.files.kinds import RECORD_MARKER
from etscope.runtime.torch_internals import pytree

_Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class _RecordedGraph:
    traced: TracedMethod
    json: bytes


@dataclass(kw_only=True)
class Recording:
    """All that a record will hold."""

    store_weights: bool = True
    graphs: dict[str, _RecordedGraph] = field(default_factory=dict)  # By member name.
    maps: dict[str, MethodMap] = field(default_factory=dict)  # By method name.
    saved: dict[str, Any] = field(default_factory=dict)  # Further members for `torch.save`.

    def add_graph(self, name: str, traced: TracedMethod, *, edge: bool) -> None:
        encoded = encode_graph(traced.graph, edge=edge, ranges=traced.ranges, structure=traced.structure)
        self.graphs[name] = _RecordedGraph(traced, encoded)

    def notes(self) -> list[str]:
        """Return a note for each node that could not be written whole."""
        return [
            f"{node.name} in {name} is recorded only in part ({reason}), so numerics cannot run it."
            for name, recorded in self.graphs.items()
            for _, node in recorded.traced.graph.walk()
            if (reason := node.metadata.get(UNRECORDED_KEY))
        ]

    def write(self, file: BinaryIO) -> None:
        stored: _Tensors = {}
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(RECORD_MARKER, "")
            for name, recorded in self.graphs.items():
                weights = _not_yet_stored(recorded.traced.tensors, stored) if self.store_weights else {}
                stored |= weights
                _write_graph(archive, name, recorded, weights)
            self._write_maps(archive)
            for name, content in self.saved.items():
                _save(archive, name, content)

    def _write_maps(self, archive: zipfile.ZipFile) -> None:
        handles = {method: _handle_entries(maps) for method, maps in self.maps.items()}
        delegates = {method: _delegate_entries(maps) for method, maps in self.maps.items()}
        output_counts = {method: maps.output_counts for method, maps in self.maps.items()}
        archive.writestr(members.HANDLE_MAP, json.dumps(handles))
        archive.writestr(members.DELEGATE_MAP, json.dumps(delegates))
        archive.writestr(members.OUTPUT_COUNTS, json.dumps(output_counts))


def _write_graph(archive: zipfile.ZipFile, name: str, recorded: _RecordedGraph, weights: _Tensors) -> None:
    constant_names = {port.target for port in recorded.traced.graph.inputs if port.kind == "tensor_constant"}
    state_dict = {key: tensor for key, tensor in weights.items() if key not in constant_names}
    constants = {key: tensor for key, tensor in weights.items() if key in constant_names}
    archive.writestr(name, recorded.json)
    _save(archive, name + members.STATE_DICT, state_dict)
    _save(archive, name + members.CONSTANTS, constants)
    _save(archive, name + members.EXAMPLE_INPUTS, _plain_example(recorded.traced.example_inputs))


def _not_yet_stored(weights: _Tensors, stored: _Tensors) -> _Tensors:
    """A reader takes a weight that a graph lacks from the latest earlier graph to have one of that name."""
    return {key: tensor for key, tensor in weights.items() if key not in stored or not _same(stored[key], tensor)}


def _same(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.dtype == b.dtype and (a.is_set_to(b) or torch.equal(a, b))


def _plain_example(example: Example) -> Example:
    """Readers load only built-in containers, so inputs in any other are stored flat."""
    if _is_plain(example):
        return example
    return tuple(pytree.tree_leaves(example)), {}


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(map(_is_plain, value.values()))
    if type(value) in (tuple, list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, torch.Tensor | int | float | str)


def _save(archive: zipfile.ZipFile, name: str, content: Any) -> None:
    with archive.open(name, "w", force_zip64=True) as member:  # Its size is not known until it is written.
        torch.save(content, member)


def _handle_entries(maps: MethodMap) -> dict[int, Any]:
    """A delegate call has a list of handles, and any other instruction a lone number."""
    return {number: handles if number in maps.delegates else handles[0] for number, handles in maps.handles.items()}


def _delegate_entries(maps: MethodMap) -> dict[int, Any]:
    return {
        number: {"name": delegate.backend, "delegate_map": delegate.handles_by_id}
        for number, delegate in maps.delegates.items()
    }
