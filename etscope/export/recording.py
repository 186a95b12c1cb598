"""Write an ETRecord."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import torch
from torch.utils import _pytree as pytree

from etscope.etrecord import record as members
from etscope.etrecord.graph_writer import encode_graph
from etscope.etrecord.record import MethodMap
from etscope.export.tracing import Traced
from etscope.files.kinds import RECORD_MARKER


@dataclass
class Recording:
    graphs: dict[str, tuple[Traced, bytes]] = field(default_factory=dict)  # By member name, with its JSON.
    maps: dict[str, MethodMap] = field(default_factory=dict)
    store_weights: bool = True
    saved: dict[str, Any] = field(default_factory=dict)  # Further members for `torch.save`.

    def add_graph(self, name: str, traced: Traced, *, edge: bool) -> None:
        self.graphs[name] = (
            traced,
            encode_graph(traced.graph, edge=edge, ranges=traced.ranges, structure=traced.structure),
        )

    def write(self, file: BinaryIO) -> None:
        stored: dict[str, torch.Tensor] = {}
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(RECORD_MARKER, "")
            for name, (traced, text) in self.graphs.items():
                archive.writestr(name, text)
                # A weight is left out if the latest earlier graph to have one of that name has the same.
                new = {
                    key: tensor
                    for key, tensor in traced.tensors.items()
                    if self.store_weights and not _same(stored.get(key), tensor)
                }
                stored |= new
                constants = {port.target for port in traced.graph.inputs if port.kind == "tensor_constant"}
                _save(
                    archive,
                    name + members.STATE_DICT,
                    {key: tensor for key, tensor in new.items() if key not in constants},
                )
                _save(
                    archive, name + members.CONSTANTS, {key: tensor for key, tensor in new.items() if key in constants}
                )
                _save(archive, name + members.EXAMPLE_INPUTS, _plain_example(traced.example_inputs))
            for name, content in _maps(self.maps).items():
                archive.writestr(name, json.dumps(content))
            for name, content in self.saved.items():
                _save(archive, name, content)


def _same(earlier: torch.Tensor | None, tensor: torch.Tensor) -> bool:
    return (
        earlier is not None
        and earlier.dtype == tensor.dtype
        and (earlier.is_set_to(tensor) or torch.equal(earlier, tensor))
    )


def _plain_example(example: tuple[tuple[Any, ...], dict[str, Any]]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Readers load only built-in containers, so inputs in any other are stored flat."""

    def is_plain(value: Any) -> bool:
        if type(value) in (tuple, list, dict):
            return all(map(is_plain, value.values() if isinstance(value, dict) else value))
        return value is None or isinstance(value, torch.Tensor | int | float | str)

    return example if is_plain(example) else (tuple(pytree.tree_leaves(example)), {})


def _save(archive: zipfile.ZipFile, name: str, content: Any) -> None:
    with archive.open(name, "w", force_zip64=True) as member:
        torch.save(content, member)


def _maps(maps: Mapping[str, MethodMap]) -> dict[str, Any]:
    return {
        members.HANDLE_MAP: {
            method: {
                number: handles if number in each.delegates else handles[0] for number, handles in each.handles.items()
            }
            for method, each in maps.items()
        },
        members.DELEGATE_MAP: {
            method: {
                number: {"name": delegate.backend, "delegate_map": delegate.handles_by_id}
                for number, delegate in each.delegates.items()
            }
            for method, each in maps.items()
        },
        members.OUTPUT_COUNTS: {method: each.output_counts for method, each in maps.items()},
    }
