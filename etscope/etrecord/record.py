"""Open an ETRecord. Only its small maps are read at once; graphs and weights wait until they are asked for."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from etscope.errors import Damage, FormatError
from etscope.etrecord.graph import Graph
from etscope.etrecord.graph_reader import parse_json, read_graph
from etscope.etrecord.saved_tensors import load_saved
from etscope.etrecord.source_graph import SourceGraph
from etscope.files.archive import Archive
from etscope.files.blob import Source, open_blob
from etscope.files.kinds import RECORD_MARKER, FileKind, require
from etscope.tensors.data import TensorData

# The names of members.
EDGE_GRAPH = "edge_dialect_exported_program"
TRANSFORMED_GRAPH = "edge_after_transform"
ATEN_GRAPH = "exported_program"
QUANTIZED_GRAPH = "with_quantization_ops"  # etscope's exporter adds it, since its programs have them as arithmetic.
HANDLE_MAP = "debug_handle_map"
DELEGATE_MAP = "delegate_map"
OUTPUT_COUNTS = "instruction_id_to_num_outs_map"
REPRESENTATIVE_INPUTS = "representative_inputs"
REFERENCE_OUTPUTS = "reference_outputs"
# The members that go with a graph have its name and one of these.
STATE_DICT = "_state_dict"
CONSTANTS = "_constants"
EXAMPLE_INPUTS = "_example_inputs"

MAX_JSON_BYTES = 1 << 30  # It is parsed whole, into several times as much memory.
_REMEDY = "Copy it again, or export again with generate_etrecord=True."


@dataclass
class DelegateMap:
    backend: str
    handles_by_id: dict[str, tuple[int, ...]] = field(default_factory=dict)  # For the ids in the delegate's events.


@dataclass
class MethodMap:
    """A method's maps, each keyed by instruction number."""

    handles: dict[int, tuple[int, ...]] = field(default_factory=dict)
    delegates: dict[int, DelegateMap] = field(default_factory=dict)
    output_counts: dict[int, int] = field(default_factory=dict)


class Record:
    """An opened ETRecord. Whatever reads the file does so inside `_decoding`, which checks that it is unchanged."""

    def __init__(self, source: Source) -> None:
        self.blob = open_blob(source)
        self.name = self.blob.name
        self._graphs: dict[str, Graph] = {}
        self._source_graphs: dict[str, SourceGraph] = {}
        with self._decoding():
            require(self.blob, FileKind.RECORD)
            self._archive = Archive(self.blob)
        self._folder = _folder_of_marker(self._archive)
        self.members = {  # Each one's size, unpacked.
            name.removeprefix(self._folder): entry.file_size
            for name, entry in self._archive.members.items()
            if name.startswith(self._folder)
        }
        self.graph_names = [name for name in self.members if name + STATE_DICT in self.members or _is_edge(name)]
        if not self.graph_names:
            cause = "this ETRecord has its marker but no graph, so saving it failed part-way"
            remedy = "Look for the error that the export printed (torch.cond is a known cause), or go without it."
            raise FormatError(self.name, cause, remedy)
        with self._decoding():
            self.methods = _method_maps(self.json(HANDLE_MAP), self.json(DELEGATE_MAP), self.json(OUTPUT_COUNTS))

    def graph_name(self, method: str) -> str | None:
        """The member that holds a method's graph. A lone method's is filed under `forward`, or with no name."""
        candidates = [f"{EDGE_GRAPH}/{method}"]
        if method == "forward" or len(self.methods) == 1:
            candidates += [f"{EDGE_GRAPH}/forward", EDGE_GRAPH]
        return next((name for name in candidates if name in self.graph_names), None)

    def graph(self, name: str) -> Graph:
        if name not in self._graphs:
            self._graphs[name] = self._read_graph(name)
        return self._graphs[name]

    def method_graph(self, method: str) -> Graph | None:
        name = self.graph_name(method)
        return self.graph(name) if name else None

    def transformed_graph(self, method: str) -> Graph | None:
        """The graph after the export's `transform_passes`, if it had any. The maps then hold this graph's handles."""
        name = f"{TRANSFORMED_GRAPH}/{method}"
        return self.graph(name) if name in self.graph_names else None

    def source_graph(self, method: str) -> SourceGraph | None:
        """A method's graph before any transform passes, under the handles that the maps hold."""
        name = self.graph_name(method)
        if name and method not in self._source_graphs:
            transformed = self.transformed_graph(method)
            graph = self._read_graph(name) if transformed else self.graph(name)  # Renumbering needs a copy.
            self._source_graphs[method] = SourceGraph(graph, transformed)
        return self._source_graphs.get(method)

    def weights(self, graph_name: str) -> dict[str, TensorData]:
        """A graph's parameters, buffers and constants. One that it lacks may be stored once, with an earlier graph."""
        wanted = set(self.graph(graph_name).weights.values())
        earlier = self.graph_names[: self.graph_names.index(graph_name)]
        members = [name + suffix for name in (graph_name, *reversed(earlier)) for suffix in (STATE_DICT, CONSTANTS)]
        weights: dict[str, TensorData] = {}
        for member in members:
            if len(weights) == len(wanted):
                break
            saved = self.saved(member)
            if isinstance(saved, dict):
                usable = {key: value for key, value in saved.items() if key in wanted and isinstance(value, TensorData)}
                weights = usable | weights
        return weights

    def saved(self, member: str) -> Any:
        """A member that `torch.save` or `pickle` wrote, with TensorData for tensors; None if it is absent or empty."""
        if not self.members.get(member):
            return None
        with self._decoding():
            return load_saved(self._archive.member(self._folder + member))

    def json(self, member: str) -> Any:
        """Parse one of the maps. An absent one is empty."""
        with self._decoding():
            return parse_json(self._json_member(member), member) if member in self.members else {}

    def member(self, name: str) -> memoryview:
        with self._decoding():
            return self._archive.read(self._folder + name)

    def stored_sizes(self) -> dict[str, int]:
        """The bytes that each member takes in the file."""
        return {name: self._archive.members[self._folder + name].compress_size for name in self.members}

    def _read_graph(self, name: str) -> Graph:
        with self._decoding():
            return read_graph(self._json_member(name), name)

    def _decoding(self) -> AbstractContextManager[None]:
        return self.blob.decoding("ETRecord", _REMEDY)

    def _json_member(self, name: str) -> memoryview:
        if self.members[name] > MAX_JSON_BYTES:
            raise Damage(f"{name} has {self.members[name]:,} bytes; the limit is {MAX_JSON_BYTES:,}")
        return self._archive.read(self._folder + name, verify=True)


def _folder_of_marker(archive: Archive) -> str:
    """A record that was unzipped and zipped again has its members in a folder."""
    markers = [name for name in archive.members if name.endswith(RECORD_MARKER)]
    return min(markers, key=len).removesuffix(RECORD_MARKER)


def _is_edge(name: str) -> bool:
    return name.partition("/")[0] == EDGE_GRAPH and not name.endswith((STATE_DICT, CONSTANTS, EXAMPLE_INPUTS))


def _method_maps(handles: Any, delegates: Any, output_counts: Any) -> dict[str, MethodMap]:
    """Each argument is JSON by method, then by instruction. Raises Damage."""
    try:
        return {
            method: MethodMap(
                handles={int(key): _numbers(entry) for key, entry in handles[method].items()},
                delegates={int(key): _delegate(entry) for key, entry in delegates.get(method, {}).items()},
                output_counts={int(key): _numbers(entry)[0] for key, entry in output_counts.get(method, {}).items()},
            )
            for method in handles.keys()
        }
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise Damage(f"its instruction maps are not valid ({type(error).__name__}: {error})") from None


def _numbers(entry: Any) -> tuple[int, ...]:
    """A map's entry is a number or a list of them."""
    items = entry if isinstance(entry, list) else [entry]
    return tuple(int(item) for item in items if item is not None)


def _delegate(entry: dict[str, Any]) -> DelegateMap:
    handles = entry.get("delegate_map") or {}
    return DelegateMap(str(entry["name"]), {key: _numbers(value) for key, value in handles.items()})
