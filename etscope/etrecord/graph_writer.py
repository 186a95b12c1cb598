"""A Graph in the JSON form that ExecuTorch's records use."""

import json
from collections.abc import Mapping
from typing import Any

from etscope.etrecord.graph import UNRECORDED_KEY, Constant, Graph, Node, Port, Ref
from etscope.etrecord.graph_reader import DTYPES, EDGE_PREFIX, MEMORY_FORMATS, STRIDED
from etscope.tensors.data import dense_strides

_DTYPE_CODES = {name: code for code, name in DTYPES.items()}
_FORMAT_CODES = {name: code for code, name in MEMORY_FORMATS.items()}
_LITERALS = {bool: "as_bool", int: "as_int", float: "as_float", str: "as_string"}
_PYTHON_TARGETS = ("_operator.", "math.", "torch.", "builtins.")
_LIST_OUTPUTS = ("split", "unbind", "chunk", "cond", "map_impl")
_LEAF_SPEC = json.dumps([1, {"type": None, "context": None, "children_spec": []}])


def encode_graph(
    graph: Graph,
    *,
    edge: bool = True,
    ranges: Mapping[str, tuple[int, int]] | None = None,
    structure: tuple[str, str] | None = None,
) -> bytes:
    """`ranges` bounds each size symbol; `structure` is the serialised pytree specs of the inputs and outputs."""
    writer = _Writer(graph, edge)
    in_spec, out_spec = structure or (_LEAF_SPEC, _LEAF_SPEC)
    module = {
        "graph": writer.graph(),
        "signature": {
            "input_specs": [writer.port(port) for port in graph.inputs],
            "output_specs": [writer.port(port) for port in graph.outputs],
        },
        "module_call_graph": [
            {"fqn": "", "signature": {"inputs": [], "outputs": [], "in_spec": in_spec, "out_spec": out_spec}}
        ],
    }
    document = {
        "graph_module": module,
        "opset_version": {"aten": 10},
        "range_constraints": {name: {"min_val": low, "max_val": high} for name, (low, high) in (ranges or {}).items()},
        "schema_version": {"major": 5, "minor": 4},
        "dialect": "",
        "verifiers": ["EDGE" if edge else "ATEN"],
    }
    return json.dumps(document).encode()


class _Writer:
    def __init__(self, graph: Graph, edge: bool) -> None:
        self._graph, self._edge = graph, edge

    def graph(self) -> dict[str, Any]:
        graph = self._graph
        scalars = {
            f"sym_{wanted}_values": {
                name: {"as_expr": {"expr_str": text}} for name, (kind, text) in graph.scalars.items() if kind == wanted
            }
            for wanted in ("int", "bool")
        }
        return scalars | {
            "inputs": [self._argument(port.value) for port in graph.inputs],
            "outputs": [self._argument(port.value) for port in graph.outputs],
            "nodes": [self._node(node) for node in graph.nodes],
            "tensor_values": {name: self._type(name) for name in graph.types},
            "is_single_tensor_return": False,
            "custom_obj_values": {},
        }

    def port(self, port: Port) -> dict[str, Any]:
        if port.kind in ("user_input", "user_output"):
            return {port.kind: {"arg": self._argument(port.value)}}
        key = {"buffer_mutation": "buffer_name", "user_input_mutation": "user_input_name"}.get(
            port.kind, f"{port.kind}_name"
        )
        return {
            port.kind: {"arg": {"name": port.value.name}, key: port.target}
            | ({"persistent": True} if port.kind == "buffer" else {})
        }

    def _type(self, name: str) -> dict[str, Any]:
        tensor = self._graph.types[name]
        sizes = [
            {"as_int": int(text)}
            if text.isdigit()
            else {"as_expr": {"expr_str": text, "hint": None if hint is None else {"as_int": hint}}}
            for text, hint in self._graph.symbolic_sizes.get(name) or [(str(size), size) for size in tensor.shape]
        ]
        return {
            "dtype": _DTYPE_CODES.get(tensor.dtype, 0),
            "sizes": sizes,
            "requires_grad": False,
            "device": {"type": "cpu"},
            "strides": [{"as_int": stride} for stride in dense_strides(tensor.shape)],
            "storage_offset": {"as_int": 0},
            "layout": STRIDED,
        }

    def _node(self, node: Node) -> dict[str, Any]:
        plain = not self._edge or node.target.startswith("higher_order.") or node.op.startswith("sym_")
        prefix = "" if node.target.startswith(_PYTHON_TARGETS) else "torch.ops." if plain else EDGE_PREFIX
        outputs = [Ref(name) if name else None for name in node.outputs]
        as_list = node.op.startswith(_LIST_OUTPUTS) and all(name in self._graph.types for name in node.outputs)
        metadata = node.metadata | ({} if node.handle is None else {"debug_handle": str(node.handle)})
        arguments = []
        for name, value in node.arguments:
            try:
                arguments.append({"name": name, "arg": self._argument(value)})
            except (KeyError, TypeError):
                node.metadata[UNRECORDED_KEY] = metadata[UNRECORDED_KEY] = f"its argument {name} is {value!r}"
                arguments.append({"name": name, "arg": {"as_none": []}})
        return {
            "name": node.name,
            "target": prefix + node.target,
            "inputs": arguments,
            "outputs": [self._argument(outputs)] if as_list else [self._argument(output) for output in outputs],
            "metadata": metadata,
        }

    def _argument(self, value: Any) -> dict[str, Any]:
        if value is None:
            return {"as_none": []}
        if isinstance(value, Ref):
            kind = self._graph.scalars.get(value.name, (None,))[0]
            return {f"as_sym_{kind}": {"as_name": value.name}} if kind else {"as_tensor": {"name": value.name}}
        if isinstance(value, Graph):
            return {
                "as_graph": {
                    "name": f"body_{value.nodes[0].handle if value.nodes else id(value)}",
                    "graph": _Writer(value, self._edge).graph(),
                }
            }
        if isinstance(value, Constant):
            if value.kind == "dtype":
                return {"as_scalar_type": _DTYPE_CODES[value.name]}
            if value.kind == "memory_format":
                return {"as_memory_format": _FORMAT_CODES[value.name]}
            return {"layout": {"as_layout": STRIDED}, "device": {"as_device": {"type": "cpu"}}}[value.kind]  # type: ignore[return-value]
        return self._list(value) if isinstance(value, list) else {_LITERALS[type(value)]: value}

    def _list(self, values: list[Any]) -> dict[str, Any]:
        items = [self._argument(value) for value in values]
        kinds = {kind for item in items for kind in item}
        if "as_sym_int" in kinds and kinds <= {"as_sym_int", "as_int"}:
            return {"as_sym_ints": [item.get("as_sym_int", item) for item in items]}
        if "as_none" in kinds and kinds <= {"as_none", "as_tensor"}:
            return {"as_optional_tensors": items}
        kind = "as_float" if kinds == {"as_int", "as_float"} else next(iter(kinds), "as_int")
        if kind not in ("as_tensor", *_LITERALS.values()) or (len(kinds) > 1 and kinds != {"as_int", "as_float"}):
            raise TypeError("a list of mixed or nested values")
        return {kind + "s": [value for item in items for value in item.values()]}
