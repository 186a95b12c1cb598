"""QNN's real quantizer, passes, partitioner and op builders, with a stand-in for the SDK that compiles and runs.

The record, the program and the names of nodes and tensors are ExecuTorch's own. The trace is constructed: its cycles
are chosen, and its tensors are computed here, with the scales and axis orders that QNN's passes chose.
"""

import os
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from executorch.backends.qualcomm import qnn_preprocess
from executorch.backends.qualcomm.python import PyQnnManagerAdaptor
from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer, QuantDtype
from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
from executorch.backends.qualcomm.utils import constants, utils
from executorch.devtools.etdump import schema_flatcc as schema
from executorch.exir.scalar_type import ScalarType
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from tests.constructed import serialized

CYCLES = 100
SCALAR_TYPES = {
    torch.uint8: ScalarType.BYTE,
    torch.uint16: ScalarType.UINT16,
    torch.int32: ScalarType.INT,
    torch.float32: ScalarType.FLOAT,
}


@dataclass
class Call:
    ops: list[str]  # The names that the builders gave them.
    nodes: dict[str, torch.fx.Node]  # The graph that the builders saw.


def capture(folder, model, inputs, *, bits=None, dump=False, faulty=None, cycles=None, **lowering):
    """`bits` is the activations' width, `faulty` names a node whose kernel is wrong, and `cycles` goes by node."""
    folder.mkdir(parents=True, exist_ok=True)
    with mock.patch.dict(os.environ, QNN_SDK_ROOT=""):  # Otherwise ExecuTorch downloads the SDK.
        program, calls = _lower(_quantized(model, inputs, bits) if bits else model, inputs, bits, dump, lowering)
    (folder / "model.pte").write_bytes(program.buffer)
    record = program.get_etrecord()
    record.save(folder / "model.etrecord")

    outputs, values = _run(record.graph_map["edge_after_transform/forward"], inputs, faulty)
    sides = {"in": inputs, "out": outputs}
    arrays = {f"0/forward/{side}{at}": each.numpy() for side in sides for at, each in enumerate(sides[side])}
    np.savez(folder / "calls.npz", **arrays)
    events, buffer = [], bytearray()
    delegated = dict(zip(program.delegate_map["forward"], calls, strict=True))
    for instruction in range(len(program.executorch_program.execution_plan[0].chains[0].instructions)):
        call = delegated.get(instruction)
        start = 1000 * (instruction + 1)
        if call is None:
            events.append(_event(instruction, "OPERATOR_CALL", None, start, start + 1))
            continue
        for name, tensor in _dumped(call, values) if dump else ():
            events.append(_tensor_event(instruction, name, tensor, len(buffer)))
            buffer += tensor.contiguous().numpy().tobytes()
        events += _timed(instruction, call, start, cycles or {})
    (folder / "trace.etdp").write_bytes(serialized([*events, _event(0, "Method::execute", None, 1, 10**6)]))
    if dump:
        (folder / "debug.bin").write_bytes(buffer)
    return calls


def _quantized(model, inputs, bits):
    quantizer = QnnQuantizer()
    scheme = {8: QuantDtype.use_8a8w, 16: QuantDtype.use_16a8w}[bits]
    quantizer.set_default_quant_config(scheme, is_conv_per_channel=True, is_linear_per_channel=True)
    observed = prepare_pt2e(torch.export.export(model, inputs, strict=True).module(), quantizer)
    observed(*inputs)
    return convert_pt2e(observed)


def _lower(model, inputs, bits, dump, lowering):
    calls = []
    build = qnn_preprocess.QnnBackend._build_op_wrappers

    def build_and_listen(partition, *options):
        with mock.patch.object(PyQnnManagerAdaptor, "PyQnnOpWrapper", wraps=PyQnnManagerAdaptor.PyQnnOpWrapper) as ops:
            wrappers = build(partition, *options)
        names = [call.args[0] for call in ops.call_args_list]
        calls.append(Call(ops=names, nodes={node.name: node for node in partition.graph.nodes}))
        return wrappers

    sdk = mock.Mock()
    sdk.InitBackend.return_value = SimpleNamespace(value=0)
    sdk.IsTensorDump.return_value = dump
    sdk.Compile.return_value = b"a context binary"
    specs = utils.generate_qnn_executorch_compiler_spec(
        QcomChipset.SM8650, utils.generate_htp_compiler_spec(use_fp16=not bits), dump_intermediate_outputs=dump
    )
    with (
        mock.patch.object(PyQnnManagerAdaptor, "QnnManager", return_value=sdk),
        mock.patch.object(qnn_preprocess.QnnBackend, "_build_op_wrappers", build_and_listen),
    ):
        lowered = utils.to_edge_transform_and_lower_to_qnn(model, inputs, specs, generate_etrecord=True, **lowering)
    return lowered.to_executorch(), calls


def _run(program, inputs, faulty):
    """The outputs, and every node's value as real numbers."""
    values = {}

    class Rounding(torch.fx.Interpreter):
        def run_node(self, node):
            value = super().run_node(node)
            if isinstance(value, torch.Tensor) and value.is_floating_point() and node.name not in stored:
                if node.name == faulty:
                    value = value.roll(1)
                value = _rounded(value, node)
            values[node.name] = value
            return value

    state = program.state_dict | program.constants
    stored = {spec.arg.name: state[spec.target] for spec in program.graph_signature.input_specs if spec.target}
    with torch.no_grad():
        return Rounding(program.graph_module).run(*stored.values(), *inputs), values


def _rounded(value, node):
    scheme = node.meta.get(constants.QCOM_QUANT_ATTRS)
    if not scheme:
        return value.half().float()
    if "scale" not in scheme:
        return value
    return (_steps(value, scheme) - scheme["zero_point"]) * scheme["scale"]


def _steps(value, scheme):
    return (value / scheme["scale"] + scheme["zero_point"]).round().clamp(scheme["quant_min"], scheme["quant_max"])


def _dumped(call, values):
    """Each tensor's name and contents, as the HTP holds them."""
    for node in call.nodes.values():
        is_entry = node.name.startswith("quantized_decomposed_quantize")
        source = node.args[0].name if is_entry else node.name
        if node.op != "call_function" or source not in values:
            continue
        for index, name in node.meta.get(constants.QCOM_TENSOR_NAME, {}).items():
            value = values[source]
            value = value if isinstance(value, torch.Tensor) else value[index]
            if scheme := node.meta.get(constants.QCOM_QUANT_ATTRS):
                value = _steps(value, scheme).to(torch.uint8 if scheme["quant_max"] < 256 else torch.uint16)
            order = node.meta.get(constants.QCOM_AXIS_ORDER, ())
            yield name, value.permute(order) if len(order) == value.dim() else value


def _timed(instruction, call, start, chosen):
    ops = {f"{name}:OpId_{number}": chosen.get(name, CYCLES) for number, name in enumerate(call.ops, 10)}
    nodes = {"Input OpId_2": CYCLES, **ops, "Output OpId_3": CYCLES}
    cycles = {"Accelerator (execute) time": sum(nodes.values()), **nodes}
    return [
        *(_event(instruction, None, f"{name} (cycles)", 0, value) for name, value in cycles.items()),
        _event(instruction, "DELEGATE_CALL", None, start, start + 500),
    ]


def _event(instruction, name, debug_id, start, end):
    return schema.Event(schema.ProfileEvent(name, 0, instruction, -1, debug_id, b"", start, end), None, None)


def _tensor_event(instruction, name, tensor, offset):
    layout = schema.Tensor(SCALAR_TYPES[tensor.dtype], list(tensor.shape), list(tensor.contiguous().stride()), offset)
    value = schema.Value("Tensor", layout, None, None, None, None, None, None)
    return schema.Event(None, None, schema.DebugEvent(None, 0, instruction, -1, name, value))
