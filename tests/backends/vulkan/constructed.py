"""The trace that Vulkan's runtime would write for a real program, but with one shader to each operator."""

import json
from dataclasses import replace

from executorch.backends.vulkan.serialization import vulkan_graph_schema as vk
from executorch.backends.vulkan.serialization.vulkan_graph_serialize import (
    extract_vk_flatbuffer,
    flatbuffer_to_vk_graph,
)
from executorch.exir import schema
from executorch.exir._serialize._program import deserialize_pte_binary

from tests.constructed import delegated, own, serialized

_DTYPES = {"FLOAT32": "Float", "FLOAT16": "Half", "INT32": "Int", "INT8": "Char", "UINT8": "Byte", "BOOL": "Bool"}
_SCALARS = {vk.Int: "int_val", vk.Double: "double_val", vk.Bool: "bool_val"}
_GPU_CLOCK = 9 * 10**12
_STEP = 1000


def _argument(graph, ref):
    value = graph.values[ref].value
    entry = {"type": type(value).__name__.upper(), "value_ref": ref}
    if isinstance(value, vk.VkTensor):
        entry["type"] = "TENSOR" if value.constant_id < 0 else "TENSORREF"
        entry |= {"dtype": _DTYPES[value.datatype.name], "sizes": value.dims}
    elif isinstance(value, vk.IntList | vk.ValueList):
        entry["values"] = value.items
    elif isinstance(value, vk.Null):
        entry["type"] = "NONE"
    elif type(value) in _SCALARS:
        number = getattr(value, _SCALARS[type(value)])
        entry["value"] = float(f"{number:g}") if isinstance(value, vk.Double) else int(number)
    return entry


def operators_as_logged(payload):
    """The `operator` object in the events of each of a payload's operators that dispatches a shader."""
    graph = flatbuffer_to_vk_graph(extract_vk_flatbuffer(payload))
    return [
        {"name": call.name, "delegate_node_id": call.node_id, "args": [_argument(graph, ref) for ref in call.args]}
        for call in graph.chain
        if call.name.count(".") == 2 and "prepack" not in call.name
    ]


def payloads(pte):
    """{method: {instruction: payload}}, with None for an instruction that calls no delegate."""
    program = deserialize_pte_binary(pte.read_bytes()).program
    found = {}
    for plan in program.execution_plan:
        found[plan.name] = {}
        for number, instruction in enumerate(plan.chains[0].instructions):
            call = instruction.instr_args
            found[plan.name][number] = None
            if isinstance(call, schema.DelegateCall):
                stored = program.backend_delegate_data[plan.delegates[call.delegate_index].processed.index]
                found[plan.name][number] = stored.data
    return found


def _shaders(payload):
    """The staging shaders at either end repeat an operator's JSON, as the runtime's do."""
    operators = operators_as_logged(payload)
    named = [(operators[-1], "nchw_to_image"), *((each, "shader") for each in operators)]
    named.append((operators[-1], "image_to_nchw"))
    return [
        {"operator": operator, "kernel_name": name, "operator_id": number, "dispatch_id": number}
        for number, (operator, name) in enumerate(named)
    ]


def _in_instruction(event, instruction):
    return replace(event, profile_event=replace(event.profile_event, instruction_id=instruction))


def write_trace(folder, operators):
    """One run of each method. Returns the truth, given what `lowering.lower` returned."""
    runs = []
    truth = []
    for method, by_instruction in payloads(folder / "model.pte").items():
        events = []
        for number, payload in by_instruction.items():
            for shader in _shaders(payload) if payload else ():
                start = _GPU_CLOCK + _STEP * len(events)
                events.append(_in_instruction(delegated(json.dumps(shader), start, start + _STEP), number))
                if shader["kernel_name"] == "shader":
                    known = operators[method, number][shader["operator"]["delegate_node_id"]]
                    name = f"shader #{shader['dispatch_id']}"
                    truth.append({"event": name, "method": method, "instruction": number, **known})
            call = "DELEGATE_CALL" if payload else "OPERATOR_CALL"
            events.append(own(call, number, _STEP * (number + 1), _STEP * (number + 2)))
        runs.append([*events, own("Method::execute", 0, _STEP, _STEP * (len(by_instruction) + 1))])
    (folder / "trace.etdp").write_bytes(serialized(*runs))
    return truth
