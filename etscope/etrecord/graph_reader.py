"""Read the JSON form of an exported program. A dynamic tensor's type has its example sizes."""

import json
from typing import Any

from etscope.errors import Damage
from etscope.etrecord.graph import Constant, Graph, Node, Port, Ref, SymbolicSize
from etscope.etrecord.hidden_state import show_hidden_mutations
from etscope.etrecord.module_paths import name_modules
from etscope.tensors.data import TensorType, check_shape

_Json = dict[str, Any]

EDGE_PREFIX = "executorch.exir.dialects.edge.ops."
TORCH_PREFIX = "torch.ops."
_TARGET_PREFIXES = (EDGE_PREFIX, "executorch.exir.dialects.backend.ops.", TORCH_PREFIX)

# The JSON form's own numbers, which are not those of programs and traces.
DTYPES = {
    1: "uint8",
    2: "int8",
    3: "int16",
    4: "int32",
    5: "int64",
    6: "float16",
    7: "float32",
    8: "float64",
    9: "complex32",
    10: "complex64",
    11: "complex128",
    12: "bool",
    13: "bfloat16",
    14: "uint16",
    15: "float8_e5m2",
    16: "float8_e4m3fn",
}
MEMORY_FORMATS = {1: "contiguous_format", 2: "channels_last", 3: "channels_last_3d", 4: "preserve_format"}
STRIDED = 7
# The supported release of ExecuTorch that writes each version of this form.
RELEASE_OF_SCHEMA = {"5.4": "1.5", "5.6": "1.6"}

MAX_GRAPH_DEPTH = 32  # Graphs are walked by recursion, which must stay within Python's limit.

# An argument is a union, written as {tag: content}.
_LITERAL_TYPES: dict[str, type | tuple[type, ...]] = {
    "as_int": int,
    "as_float": (int, float),
    "as_string": str,
    "as_bool": bool,
}
_ITEM_TAGS = {
    "as_tensors": "as_tensor",
    "as_ints": "as_int",
    "as_floats": "as_float",
    "as_strings": "as_string",
    "as_bools": "as_bool",
    "as_sym_ints": "as_sym_int",
    "as_sym_bools": "as_sym_bool",
    "as_sym_floats": "as_sym_float",
    "as_optional_tensors": "as_optional_tensor",
}
_NESTED_UNIONS = ("as_sym_int", "as_sym_bool", "as_sym_float", "as_optional_tensor")
_TARGET_KEYS = ("parameter_name", "buffer_name", "tensor_constant_name", "custom_obj_name")


def parse_json(data: memoryview, what: str) -> Any:
    """Raises Damage."""
    try:
        return json.loads(bytes(data))
    except RecursionError:
        raise Damage(f"{what} is nested too deeply") from None
    except ValueError as error:
        raise Damage(f"{what} is not valid JSON ({error})") from None


def read_graph(data: memoryview, name: str) -> Graph:
    """Raises Damage."""
    document = parse_json(data, name)
    try:
        module = document["graph_module"]
        graph = _graph(module["graph"], depth=0)
        signature = module["signature"]
        graph.inputs = _described(graph.inputs, signature["input_specs"])
        graph.outputs = _described(graph.outputs, signature["output_specs"])
        version = document.get("schema_version")
        graph.schema_version = "{major}.{minor}".format_map(version) if isinstance(version, dict) else None
        show_hidden_mutations(graph)
        name_modules(graph, [_expect(entry["fqn"], str) for entry in module.get("module_call_graph") or ()])
    except Damage:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, StopIteration, OverflowError) as error:
        raise Damage(f"{name} is not an exported graph ({type(error).__name__}: {error})") from None
    return graph


def _expect(value: Any, kind: type | tuple[type, ...]) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"unexpected {type(value).__name__}")
    return value


def _variant(union: _Json) -> tuple[str, Any]:
    """Return a union's tag and content. Records from 2023 list every alternative, with null for the unused ones."""
    if len(union) == 1:
        return next(iter(union.items()))
    return next((tag, content) for tag, content in union.items() if content is not None)


def _graph(graph: _Json, depth: int) -> Graph:
    if depth > MAX_GRAPH_DEPTH:
        raise Damage(f"its graphs are nested more than {MAX_GRAPH_DEPTH} deep")
    metas = {name: meta.get("meta", meta) for name, meta in graph["tensor_values"].items()}
    types = {name: _type(meta) for name, meta in metas.items()}
    return Graph(
        inputs=[Port("user_input", _argument(union, depth)) for union in graph["inputs"]],
        outputs=[Port("user_output", _argument(union, depth)) for union in graph["outputs"]],
        nodes=[_node(node, depth) for node in graph["nodes"]],
        types=types,
        symbolic_sizes={name: _symbolic_sizes(metas[name], types[name]) for name in types if types[name].dynamic},
    )


def _described(ports: list[Port], specs: list[_Json]) -> list[Port]:
    """Give the ports the kinds and targets that the signature has for them."""
    described = []
    for port, union in zip(ports, specs, strict=True):
        kind, spec = _variant(union)
        keys = ("user_input_name",) if kind == "user_input_mutation" else _TARGET_KEYS
        target = next((spec[key] for key in keys if key in spec), "")
        described.append(Port(kind, port.value, _expect(target, str)))
    return described


def _target(written: Any) -> str:
    target = _expect(written, str)
    for prefix in _TARGET_PREFIXES:
        target = target.removeprefix(prefix)
    return target


def _node(node: _Json, depth: int) -> Node:
    target = _target(node["target"])
    outputs = _output_names(node["outputs"], depth)
    default_name = outputs[0] if outputs else target
    # `from_node` is long, and nothing here reads it.
    metadata = {key: value for key, value in node["metadata"].items() if isinstance(value, str) and key != "from_node"}
    handle = metadata.get("debug_handle", "")
    return Node(
        name=_expect(node.get("name") or default_name, str),
        target=target,
        arguments=[(_expect(item["name"], str), _argument(item["arg"], depth)) for item in node["inputs"]],
        outputs=outputs,
        handle=int(handle) if handle.isdigit() else None,
        metadata=metadata,
    )


def _output_names(outputs: list[_Json], depth: int) -> tuple[str, ...]:
    """Name each output, with lists flattened. An output with no name gets ""."""
    names = []
    for output in outputs:
        value = _argument(output, depth)
        items = value if isinstance(value, list) else [value]
        names += [item.name if isinstance(item, Ref) else "" for item in items]
    return tuple(names)


def _argument(union: _Json, depth: int) -> Any:
    tag, content = _variant(union)
    if tag == "as_graph":
        return _graph(content["graph"], depth + 1)
    return _value(tag, content)


def _value(tag: str, content: Any) -> Any:
    if tag == "as_tensor":
        name = content if isinstance(content, str) else content["name"]
        return Ref(_expect(name, str))
    if tag == "as_float" and isinstance(content, str):  # JSON has no infinity or NaN.
        return float(content)
    if tag in _LITERAL_TYPES:
        return _expect(content, _LITERAL_TYPES[tag])
    if tag in _ITEM_TAGS:
        return [_value(_ITEM_TAGS[tag], item) for item in _expect(content, list)]
    if tag == "as_none":
        return None
    if tag in _NESTED_UNIONS:
        return _name_or_literal(content)
    return _constant(tag, content)


def _name_or_literal(union: _Json) -> Any:
    tag, content = _variant(union)
    if tag in ("as_name", "as_tensor"):
        return _value("as_tensor", content)
    if tag == "as_none" or tag in _LITERAL_TYPES:
        return _value(tag, content)
    return Constant("unknown", tag)


def _constant(tag: str, code: Any) -> Constant:
    if tag == "as_scalar_type":
        return Constant("dtype", DTYPES.get(code, "unknown"))
    if tag == "as_memory_format":
        return Constant("memory_format", MEMORY_FORMATS.get(code, "unknown"))
    if tag == "as_layout":
        return Constant("layout", "strided" if code == STRIDED else "unknown")
    if tag == "as_operator":
        return Constant("operator", _target(code))
    if tag == "as_device":
        return Constant("device", "cpu")
    return Constant("unknown", tag)


def _type(meta: _Json) -> TensorType:
    shape = []
    dynamic = False
    for size in meta["sizes"]:
        number = size.get("as_int")
        if number is None:
            dynamic = True
            example = size["as_expr"].get("hint")
            number = example["as_int"] if example else 0
        shape.append(_expect(number, int))
    check_shape(shape)
    return TensorType(DTYPES.get(meta["dtype"], "unknown"), tuple(shape), dynamic)


def _symbolic_sizes(meta: _Json, examples: TensorType) -> list[SymbolicSize]:
    sizes = []
    for size, example in zip(meta["sizes"], examples.shape, strict=True):
        is_fixed = size.get("as_int") is not None
        expression = str(example) if is_fixed else _expect(size["as_expr"]["expr_str"], str)
        has_example = is_fixed or size["as_expr"].get("hint")
        sizes.append(SymbolicSize(expression, example if has_example else None))
    return sizes
