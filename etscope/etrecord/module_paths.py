"""The `named_modules()` path of each module in a node's `nn_module_stack`.

torch records how the code reached a module, which need not be its name. Once any module of a model is shared, a
module whose `forward` was replaced gives its children paths that start at itself, and a sliced container puts the
slice in its items' paths. The model's own module names tell what such a path means.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from etscope.etrecord.graph import Graph
from etscope.etrecord.provenance import ModuleStack, ancestors, stack_entries, stack_text

# Dynamo writes a path as Python: L['self'].blocks[0], L['self']._modules['head'] or stem.forward.__self__.conv.
_DYNAMO_ROOT = re.compile(r"^L\[['\"]self['\"]\]\.?")
_DYNAMO_ITEM = re.compile(r"(?:\._modules)?\[['\"]?([^\[\]'\"]*)['\"]?\]")
_BOUND_METHOD = re.compile(r"(^|\.)\w+\.__self__(?![^.])")
_SLICE = re.compile(r"slice\((-?\d{1,9}|None), (-?\d{1,9}|None), (-?[1-9]\d{0,8}|None)\)")
_INDEX = re.compile(r"\d{1,9}")


@dataclass
class _ModuleCall:
    """A module, as called from one chain of modules."""

    name: str = ""
    base: str = ""  # The module at which its recorded path starts.
    path: str | None = None  # As recorded; None if its meaning is not known.
    callees: dict[str, "_ModuleCall"] = field(default_factory=dict)  # By recorded path.


class ModulePaths:
    """The module names of one exported program. A module that cannot be identified counts as its caller."""

    def __init__(self, stacks: Iterable[ModuleStack], modules: Iterable[str], weights: Iterable[str]) -> None:
        """`modules` lacks those with no weights once a model is quantized, and some records list none."""
        holders = (weight.rpartition(".")[0] for weight in weights)
        self._modules = {ancestor for module in (*modules, *holders) for ancestor in ancestors(module)}
        self._lengths = _container_lengths(self._modules)
        self._sliced_keys: dict[tuple[str, str], set[str]] = defaultdict(set)  # By container and slice.
        self._root = _ModuleCall()
        for stack in stacks:
            self._add(stack)
        callers = [self._root]
        while callers:
            caller = callers.pop()
            self._name_callees(caller)
            callers += caller.callees.values()

    @classmethod
    def of_exported(cls, exported: Any) -> "ModulePaths":
        """Name the modules of an ExportedProgram, and of any graph that it is decomposed or quantized into."""
        graphs = (module.graph for module in exported.graph_module.modules() if hasattr(module, "graph"))
        stacks = (node.meta.get("nn_module_stack") or {} for graph in graphs for node in graph.nodes)
        modules = (entry.fqn for entry in exported.module_call_graph)
        return cls(stacks, modules, weights=(*exported.state_dict, *exported.constants))

    def module_of(self, node: Any) -> str | None:
        """The innermost module of an FX node."""
        paths = [path for path, _ in self.true_stack(node.meta.get("nn_module_stack") or {}).values()]
        return paths[-1] if paths else None

    def true_stack(self, stack: ModuleStack) -> ModuleStack:
        named = {}
        call = self._root
        for key, (path, module_class) in stack.items():
            call = call.callees.get(_dotted(path)) or _ModuleCall(name=path)
            named[key] = (call.name, module_class)
        return named

    def _add(self, stack: ModuleStack) -> None:
        call = self._root
        for recorded, _ in stack.values():
            path = _dotted(recorded)
            if path not in call.callees:
                call.callees[path] = _ModuleCall()
                for container, piece, key in _slices_in(path):
                    self._sliced_keys[container, piece].add(key)
            call = call.callees[path]

    def _name_callees(self, caller: _ModuleCall) -> None:
        """A callee that is not the caller's child was passed to it, and has the path that it had further out."""
        bases = [caller.base, ""]
        if self._starts_paths(caller):
            bases.insert(0, caller.name)
        for path, callee in caller.callees.items():
            base = next((base for base in bases if self._name(base, path) in self._modules), None)
            continues_path = caller.path is not None and path.startswith(f"{caller.path}.")
            if base is None and (continues_path or not any(bases)):
                base = caller.base
            if base is None:  # It may be a child or have been passed in. Either way, it works for the caller.
                callee.name = callee.base = caller.name
            else:
                callee.name, callee.base, callee.path = self._name(base, path), base, path

    def _starts_paths(self, caller: _ModuleCall) -> bool:
        """Whether its children's paths start at it. Either all of them do, or none does."""
        continued = {self._name(caller.base, path) for path in caller.callees} & self._modules
        if any(name.startswith(f"{caller.name}.") for name in continued):
            return False
        return any(self._name(caller.name, path) in self._modules for path in caller.callees if path)

    def _name(self, base: str, path: str) -> str:
        """The name of the module at `path`, taken to start at `base`."""
        name = [base] if base else []
        parts = path.split(".")
        renamed: dict[str, str] = {}
        for previous, part in pairwise(["", *parts]):
            if _SLICE.fullmatch(part) and (keys := self._whole_keys(".".join(name), previous, part)) is not None:
                renamed = keys
            else:
                name.append(renamed.get(part, part))
                renamed = {}
        return ".".join(filter(None, name))

    def _whole_keys(self, container: str, attribute: str, piece: str) -> dict[str, str] | None:
        """Map each key of a slice to its key in the container. Return None if that cannot be told.

        A Sequential's slice keeps the keys, a ModuleList's counts from 0, and nothing says which a container is.
        """
        keys = self._sliced_keys[attribute, piece]
        bounds = (None if bound == "None" else int(bound) for bound in piece[len("slice(") : -1].split(", "))
        whole = slice(*bounds)
        kept = {key: key for key in keys}
        is_prefix = not whole.start and whole.step is None
        if is_prefix or not all(map(_INDEX.fullmatch, keys)):
            return kept
        indices = range(self._lengths.get(container, 0))[whole]
        readings = []
        if all(int(key) in indices for key in keys):
            readings.append(kept)
        if all(int(key) < len(indices) for key in keys):
            readings.append({key: str(indices[int(key)]) for key in keys})
        return readings[0] if readings and readings[0] == readings[-1] else None


def name_modules(graph: Graph, modules: Iterable[str]) -> None:
    """Give each node of a graph that was read from a record its modules' true paths."""
    nodes = [node for _, node in graph.walk() if "nn_module_stack" in node.metadata]
    stacks = {text: stack_entries(text) for text in {node.metadata["nn_module_stack"] for node in nodes}}
    paths = ModulePaths(stacks.values(), modules, graph.weights.values())
    true_stacks = {text: paths.true_stack(stack) for text, stack in stacks.items()}
    corrected = {text: stack_text(stack) for text, stack in true_stacks.items() if stack != stacks[text]}
    for node in nodes:
        text = node.metadata["nn_module_stack"]
        node.metadata["nn_module_stack"] = corrected.get(text, text)


def _dotted(path: str) -> str:
    if _DYNAMO_ROOT.match(path):
        path = _DYNAMO_ITEM.sub(r".\1", _DYNAMO_ROOT.sub("", path)).removeprefix("_modules")
    return _BOUND_METHOD.sub("", path).lstrip(".")


def _slices_in(path: str) -> Iterator[tuple[str, str, str]]:
    """The container, the slice and the key, for each item of a slice that a path goes through."""
    parts = path.split(".")
    for container, piece, key in zip(parts, parts[1:], parts[2:], strict=False):
        if _SLICE.fullmatch(piece):
            yield container, piece, key


def _container_lengths(modules: set[str]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for module in modules:
        container, _, key = module.rpartition(".")
        if _INDEX.fullmatch(key):
            lengths[container] = max(lengths.get(container, 0), int(key) + 1)
    return lengths
