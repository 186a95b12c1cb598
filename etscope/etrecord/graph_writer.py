"""Write a Graph in the JSON form that ExecuTorch's records use."""

import json
from collections.abc import Mapping
from typing import Any

from etscope.etrecord.graph import UNRECORDED_KEY, Constant, Graph, Node, Port, Ref
from etscope.etrecord.graph_reader import DTYPES, EDGE_PREFIX, MEMORY_FORMATS, STRIDED, TORCH_PREFIX
from etscope.ops import kinds
from etscope.tensors.data import dense_strides

_Json = dict[str, Any]

_DTYPE_CODES = {name: code for code, name in DTYPES.items()}
_UNKNOWN_DTYPE_CODE = 0
_FORMAT_CODES = {name: code for code, name in MEMORY_FORMATS.items()}
_LITERALS = {bool: "as_bool", int: "as_int", float: "as_float", str: "as_string"}
_PYTHON_TARGETS = ("_operator.", "math.", "torch.", "builtins.")
_MUTATION_TARGET_KEYS = {"buffer_mutation": "buffer_name", "user_input_mutation": "user_input_name"}
_LEAF_SPEC = json.dumps([1, {"type": None, "context": None, "children_spec": []}])


class _Unwritable(Exception):
    """The format has no way to spell an argument."""


def encode_graph(
    graph: Graph,
    *,
    edge: bool = True,
    ranges: Mapping[str, tuple[int | None, int | None]] | None = None,
    structure: tuple[str, str] | None = None,
) -> bytes:
    """A node with an argument that cannot be written gets the reason in its metadata, under `UNRECORDED_KEY`.

    Args:
        graph: What to write.
        edge: Whether its operators are written as the Edge dialect's, or as ATen's.
        ranges: The lowest and highest value of each size symbol.
        structure: The serialised pytree specs of the inputs and of the outputs.
    """
    writer = _GraphWriter(graph, edge)
    in_spec, out_spec = structure or (_LEAF_SPEC, _LEAF_SPEC)
    call_signature = {"inputs": [], "outputs": [], "in_spec": in_spec, "out_spec": out_spec}
    module = {
        "graph": writer.graph(),
        "signature": {
            "input_specs": [writer.port(port) for port in graph.inputs],
            "output_specs": [writer.port(port) for port in graph.outputs],
        },
        "module_call_graph": [{"fqn": "", "signature": call_signature}],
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


class _GraphWriter:
    def __init__(self, graph: Graph, edge: bool) -> None:
        self._graph = graph
        self._edge = edge

    def graph(self) -> _Json:
        graph = self._graph
        return {
            "sym_int_values": self._scalars("int"),
            "sym_bool_values": self._scalars("bool"),
            "inputs": [self._argument(port.value) for port in graph.inputs],
            "outputs": [self._argument(port.value) for port in graph.outputs],
            "nodes": [self._node(node) for node in graph.nodes],
            "tensor_values": {name: self._type(name) for name in graph.types},
            "is_single_tensor_return": False,
            "custom_obj_values": {},
        }

    def port(self, port: Port) -> _Json:
        if port.kind in ("user_input", "user_output"):
            return {port.kind: {"arg": self._argument(port.value)}}
        target_key = _MUTATION_TARGET_KEYS.get(port.kind, f"{port.kind}_name")
        spec: _Json = {"arg": {"name": port.value.name}, target_key: port.target}
        if port.kind == "buffer":
            spec["persistent"] = True
        return {port.kind: spec}

    def _scalars(self, kind: str) -> _Json:
        return {
            name: {"as_expr": {"expr_str": scalar.expression}}
            for name, scalar in self._graph.scalars.items()
            if scalar.kind == kind
        }

    def _type(self, name: str) -> _Json:
        tensor = self._graph.types[name]
        if name in self._graph.symbolic_sizes:
            sizes = [_size(size.expression, size.example) for size in self._graph.symbolic_sizes[name]]
        else:
            sizes = [{"as_int": size} for size in tensor.shape]
        return {
            "dtype": _DTYPE_CODES.get(tensor.dtype, _UNKNOWN_DTYPE_CODE),
            "sizes": sizes,
            "requires_grad": False,
            "device": {"type": "cpu"},
            "strides": [{"as_int": stride} for stride in dense_strides(tensor.shape)],
            "storage_offset": {"as_int": 0},
            "layout": STRIDED,
        }

    def _node(self, node: Node) -> _Json:
        metadata = dict(node.metadata)
        if node.handle is not None:
            metadata["debug_handle"] = str(node.handle)
        arguments = []
        for name, value in node.arguments:
            try:
                written = self._argument(value)
            except _Unwritable:
                written = self._argument(None)
                node.metadata[UNRECORDED_KEY] = metadata[UNRECORDED_KEY] = f"its argument {name} is {value!r}"
            arguments.append({"name": name, "arg": written})
        return {
            "name": node.name,
            "target": self._target(node),
            "inputs": arguments,
            "outputs": self._outputs(node),
            "metadata": metadata,
        }

    def _target(self, node: Node) -> str:
        if node.target.startswith(_PYTHON_TARGETS):
            return node.target
        has_edge_form = not node.target.startswith("higher_order.") and node.operator not in kinds.SIZE_QUERIES
        prefix = EDGE_PREFIX if self._edge and has_edge_form else TORCH_PREFIX
        return prefix + node.target

    def _outputs(self, node: Node) -> list[_Json]:
        outputs = [Ref(name) if name else None for name in node.outputs]
        if node.operator in kinds.RETURN_A_LIST and all(name in self._graph.types for name in node.outputs):
            return [self._list(outputs)]
        return [self._argument(output) for output in outputs]

    def _argument(self, value: Any) -> _Json:
        if value is None:
            return {"as_none": []}
        if isinstance(value, Ref):
            return self._reference(value.name)
        if isinstance(value, Graph):
            label = value.nodes[0].handle if value.nodes else id(value)  # Only has to differ between bodies.
            return {"as_graph": {"name": f"body_{label}", "graph": _GraphWriter(value, self._edge).graph()}}
        if isinstance(value, Constant):
            return _constant(value)
        if isinstance(value, list):
            return self._list(value)
        if type(value) not in _LITERALS:
            raise _Unwritable
        return {_LITERALS[type(value)]: value}

    def _reference(self, name: str) -> _Json:
        if name in self._graph.scalars:
            return {f"as_sym_{self._graph.scalars[name].kind}": {"as_name": name}}
        return {"as_tensor": {"name": name}}

    def _list(self, values: list[Any]) -> _Json:
        """The format has a tag for a list of each type, and few lists that mix types."""
        items = [self._argument(value) for value in values]
        tags = {tag for item in items for tag in item}
        if "as_sym_int" in tags and tags <= {"as_sym_int", "as_int"}:
            return {"as_sym_ints": [item.get("as_sym_int", item) for item in items]}
        if "as_none" in tags and tags <= {"as_none", "as_tensor"}:
            return {"as_optional_tensors": items}
        contents = [content for item in items for content in item.values()]
        if tags <= {"as_int"}:
            return {"as_ints": contents}
        if tags <= {"as_int", "as_float"}:
            return {"as_floats": contents}
        if len(tags) == 1 and tags <= {"as_tensor", "as_bool", "as_string"}:
            return {f"{tags.pop()}s": contents}
        raise _Unwritable


def _size(expression: str, example: int | None) -> _Json:
    if expression.isdigit():
        return {"as_int": int(expression)}
    hint = None if example is None else {"as_int": example}
    return {"as_expr": {"expr_str": expression, "hint": hint}}


def _constant(constant: Constant) -> _Json:
    if constant.kind == "dtype" and constant.name in _DTYPE_CODES:
        return {"as_scalar_type": _DTYPE_CODES[constant.name]}
    if constant.kind == "memory_format" and constant.name in _FORMAT_CODES:
        return {"as_memory_format": _FORMAT_CODES[constant.name]}
    if constant.kind == "layout":
        return {"as_layout": STRIDED}
    if constant.kind == "operator":
        return {"as_operator": TORCH_PREFIX + constant.name}
    if constant.kind == "device":
        return {"as_device": {"type": "cpu"}}
    raise _Unwritable
