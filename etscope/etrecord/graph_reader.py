"""Read the JSON form of an exported program. Symbolic sizes are never evaluated: their example values are used."""

import json
from typing import Any

from etscope.errors import Damage
from etscope.etrecord.graph import Constant, Graph, Node, Port, Ref
from etscope.tensors.data import TensorType, check_shape

EDGE_PREFIX = "executorch.exir.dialects.edge.ops."
_TARGET_PREFIXES = (EDGE_PREFIX, "executorch.exir.dialects.backend.ops.", "torch.ops.")
DTYPES = dict(
    enumerate(
        "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool bfloat16 uint16 "
        "float8_e5m2 float8_e4m3fn".split(),
        start=1,
    )
)
MEMORY_FORMATS = {1: "contiguous_format", 2: "channels_last", 3: "channels_last_3d", 4: "preserve_format"}
STRIDED = 7
MAX_GRAPH_DEPTH = 32

_LITERALS: dict[str, type | tuple[type, ...]] = {
    "as_int": int, "as_float": (int, float), "as_string": str, "as_bool": bool,
}  # fmt: skip
_LISTS = {
    "as_tensors": "as_tensor", "as_ints": "as_int", "as_floats": "as_float", "as_strings": "as_string",
    "as_bools": "as_bool", "as_sym_ints": "as_sym_int", "as_sym_bools": "as_sym_int", "as_sym_floats": "as_sym_int",
    "as_optional_tensors": "as_optional_tensor",
}  # fmt: skip
_TARGET_KEYS = ("parameter_name", "buffer_name", "tensor_constant_name", "custom_obj_name")


def parse_json(data: memoryview, what: str) -> Any:
    try:
        return json.loads(bytes(data))
    except RecursionError:
        raise Damage(f"{what} is nested too deeply") from None
    except ValueError as error:
        raise Damage(f"{what} is not valid JSON ({error})") from None


def read_graph(data: memoryview, name: str) -> Graph:
    document = parse_json(data, name)
    try:
        module = document["graph_module"]
        graph = _graph(module["graph"], 0)
        signature = module["signature"]
        graph.inputs = _ports(graph.inputs, signature["input_specs"])
        graph.outputs = _ports(graph.outputs, signature["output_specs"])
    except Damage:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, StopIteration, OverflowError) as error:
        raise Damage(f"{name} is not an exported graph ({type(error).__name__}: {error})") from None
    return graph


def _expect(value: Any, kind: type | tuple[type, ...]) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"unexpected {type(value).__name__}")
    return value


def _variant(union: dict[str, Any]) -> tuple[str, Any]:
    """Records from 2023 spell out every alternative, with null for those not taken."""
    if len(union) == 1:
        return next(iter(union.items()))
    return next(item for item in union.items() if item[1] is not None)


def _graph(graph: dict[str, Any], depth: int) -> Graph:
    if depth > MAX_GRAPH_DEPTH:
        raise Damage(f"its graphs are nested more than {MAX_GRAPH_DEPTH} deep")
    return Graph(
        inputs=[Port("user_input", _argument(*_variant(value), depth)) for value in graph["inputs"]],
        outputs=[Port("user_output", _argument(*_variant(value), depth)) for value in graph["outputs"]],
        nodes=[_node(node, depth) for node in graph["nodes"]],
        types={name: _type(meta.get("meta", meta)) for name, meta in graph["tensor_values"].items()},
    )


def _ports(ports: list[Port], specs: list[dict[str, Any]]) -> list[Port]:
    described = []
    for port, (kind, spec) in zip(ports, map(_variant, specs), strict=True):
        keys = ("user_input_name",) if kind == "user_input_mutation" else _TARGET_KEYS
        described.append(Port(kind, port.value, next((_expect(spec[key], str) for key in keys if key in spec), "")))
    return described


def _node(node: dict[str, Any], depth: int) -> Node:
    target = _expect(node["target"], str)
    for prefix in _TARGET_PREFIXES:
        target = target.removeprefix(prefix)
    outputs: list[str] = []
    for output in node["outputs"]:
        value = _argument(*_variant(output), depth)
        outputs += [
            item.name if isinstance(item, Ref) else "" for item in (value if isinstance(value, list) else [value])
        ]
    metadata = {key: value for key, value in node["metadata"].items() if isinstance(value, str) and key != "from_node"}
    handle = metadata.get("debug_handle", "")
    return Node(
        name=_expect(node.get("name") or (outputs[0] if outputs else target), str),
        target=target,
        arguments=[(_expect(item["name"], str), _argument(*_variant(item["arg"]), depth)) for item in node["inputs"]],
        outputs=tuple(outputs),
        handle=int(handle) if handle.isdigit() else None,
        metadata=metadata,
    )


def _argument(kind: str, value: Any, depth: int) -> Any:
    if kind == "as_tensor":
        return Ref(_expect(value if isinstance(value, str) else value["name"], str))
    if kind in _LITERALS:
        return float(value) if kind == "as_float" and isinstance(value, str) else _expect(value, _LITERALS[kind])
    if kind in _LISTS:
        return [_argument(_LISTS[kind], item, depth) for item in _expect(value, list)]
    if kind == "as_none":
        return None
    if kind in ("as_sym_int", "as_sym_bool", "as_sym_float", "as_optional_tensor"):
        inner, content = _variant(value)
        if inner not in ("as_name", "as_tensor", "as_none", *_LITERALS):
            raise TypeError(f"unexpected {inner}")
        return _argument("as_tensor" if inner == "as_name" else inner, content, depth)
    if kind == "as_graph":
        return _graph(value["graph"], depth + 1)
    if kind == "as_scalar_type":
        return Constant("dtype", DTYPES.get(value, "unknown"))
    if kind == "as_memory_format":
        return Constant("memory_format", MEMORY_FORMATS.get(value, "unknown"))
    if kind == "as_layout":
        return Constant("layout", "strided" if value == STRIDED else "unknown")
    return Constant("device", "cpu") if kind == "as_device" else Constant("unknown", kind)


def _type(meta: dict[str, Any]) -> TensorType:
    shape, dynamic = [], False
    for size in meta["sizes"]:
        if size.get("as_int") is None:
            dynamic, size = True, size["as_expr"].get("hint") or {"as_int": 0}
        shape.append(_expect(size["as_int"], int))
    check_shape(shape)
    return TensorType(DTYPES.get(meta["dtype"], "unknown"), tuple(shape), dynamic)
