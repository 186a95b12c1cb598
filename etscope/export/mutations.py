"""Spell a wrapped, mutating custom op out as the plain calls that a program makes for it."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from etscope.errors import ExportError
from etscope.etrecord.graph import Graph, Node, Ref
from etscope.etrecord.mutation import View, unwrap
from etscope.export.operators import overload_of
from etscope.runtime.operators import mutated_parameters
from etscope.tensors.data import TensorType

# For each way to cut a view: the op that copies it out, the op that puts it back, and their parameters.
_CUT_OPS = {
    "slice": ("aten.slice_copy.Tensor", "aten.slice_scatter.default", ("dim", "start", "end")),
    "as_strided": (
        "aten.as_strided_copy.default",
        "aten.as_strided_scatter.default",
        ("size", "stride", "storage_offset"),
    ),
}


@dataclass(kw_only=True)
class MutationCalls:
    nodes: list[Node] = field(default_factory=list)  # In running order, all with the wrapper's handle.
    types: dict[str, TensorType] = field(default_factory=dict)  # Of the values that only these nodes have.
    aliases: dict[str, str] = field(default_factory=dict)  # For some results of the wrapper, the value that holds them.


def spell_out(method: str, node: Node, graph: Graph, state: set[str]) -> MutationCalls:
    """`state` names the values that lie in a mutable buffer, which the op can change where they are."""
    return _Speller(method, node, graph, state).spell()


class _Speller:
    def __init__(self, method: str, node: Node, graph: Graph, state: set[str]) -> None:
        assert node.wrapped
        self._method = method
        self._node = node
        self._target = node.wrapped
        self._graph = graph
        self._state = state
        self._mutation = unwrap(node, mutated_parameters(overload_of(node.wrapped)))
        self._result = MutationCalls()
        self._current: dict[int, str] = {}  # The value that holds each base by now.
        self._views: list[tuple[View, str]] = []  # Each with the value that the op gets for it.

    def spell(self) -> MutationCalls:
        node = self._node
        result_count = len(node.outputs) - len(self._mutation.bases)
        arguments = [(name, self._argument(value)) for name, value in self._mutation.arguments.items()]
        self._require_apart()
        call = replace(node, target=self._target, arguments=arguments, outputs=node.outputs[:result_count])
        self._result.nodes.append(call)
        for view, changed in self._views:
            if view.cut:
                self._put_back(view, changed)
        for position, name in enumerate(node.outputs[result_count:]):
            if position in self._current:
                self._result.aliases[name] = self._current[position]
        return self._result

    def _argument(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._argument(item) for item in value]
        if not isinstance(value, View):
            return value
        base = self._base(value)
        if value.cut:
            self._current.setdefault(value.base, base)
            copy_out, _, parameters = _CUT_OPS[value.cut]
            cut = zip(parameters, value.cut_arguments, strict=True)
            name = self._add(copy_out, [("self", Ref(base)), *cut], self._type_of(value))
        else:
            if value.base not in self._current:
                self._current[value.base] = self._free_to_change(base)
            name = self._current[value.base]
        self._views.append((value, name))
        return Ref(name)

    def _free_to_change(self, name: str) -> str:
        """Return a copy of the value, unless it is state whose old contents nothing else needs, such as a cache."""
        is_only_use = self._graph.consumers[name] == [self._node] and self._node.inputs.count(name) == 1
        if name in self._state and is_only_use and name not in self._graph.output_names:
            return name
        return self._add("aten.alias_copy.default", [("self", Ref(name))], self._graph.types[name])

    def _put_back(self, view: View, changed: str) -> None:
        assert view.cut
        _, put_back, parameters = _CUT_OPS[view.cut]
        cut = zip(parameters, view.cut_arguments, strict=True)
        arguments = [("self", Ref(self._current[view.base])), ("src", Ref(changed)), *cut]
        self._current[view.base] = self._add(put_back, arguments, self._graph.types[self._base(view)])

    def _add(self, target: str, arguments: list[tuple[str, Any]], result_type: TensorType) -> str:
        name = f"{self._node.name}_step{len(self._result.nodes)}"
        self._result.nodes.append(replace(self._node, name=name, target=target, arguments=arguments, outputs=(name,)))
        self._result.types[name] = result_type
        return name

    def _base(self, view: View) -> str:
        base = self._mutation.bases[view.base]
        assert base is not None
        return base.name

    def _type_of(self, view: View) -> TensorType:
        base = self._graph.types[self._base(view)]
        if view.cut == "as_strided":
            size = view.cut_arguments[0]
            if not _is_static(size):
                raise self._refusal("a view whose size varies")
            return TensorType(base.dtype, tuple(size))
        if base.dynamic or not _is_static(view.cut_arguments):
            return TensorType(base.dtype, base.shape, dynamic=True)
        return TensorType(base.dtype, tuple(_cut(torch.empty(base.shape, device="meta"), view).shape))

    def _require_apart(self) -> None:
        """The op gets a copy of each view, so it would not see one change through another."""
        for base in {view.base for view, _ in self._views if view.cut}:
            views = [view for view, _ in self._views if view.base == base]
            if len(views) == 1:
                continue
            if not all(_is_static(view.cut_arguments) for view in views):
                raise self._refusal("views of one tensor that may overlap")
            is_taken = torch.zeros(self._graph.types[self._base(views[0])].shape, dtype=torch.bool)
            for view in views:
                if _cut(is_taken, view).any():
                    raise self._refusal("views of one tensor that overlap")
                _cut(is_taken, view).fill_(True)

    def _refusal(self, what: str) -> ExportError:
        where = f" at {self._node.source}" if self._node.source else ""
        return ExportError(self._method, f"{self._node.operator}{where} changes {what}", "Pass it whole tensors.")


def _cut(base: torch.Tensor, view: View) -> torch.Tensor:
    return getattr(torch.ops.aten, view.cut)(base, *view.cut_arguments) if view.cut else base


def _is_static(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_static, value))
    return not isinstance(value, Ref)
