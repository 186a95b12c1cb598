"""Real ExecuTorch, driven without any help from etscope."""

import copy
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.runtime import Runtime

RELEASE = ".".join(version("executorch").split(".")[:2])
only_1_5 = pytest.mark.skipif(RELEASE != "1.5", reason="a fault of ExecuTorch 1.5.1 alone")
since_1_6 = pytest.mark.skipif(RELEASE == "1.5", reason="needs ExecuTorch 1.6.0")


def quantize(model, inputs, *, dynamic=False, per_channel=True, calibration=(), **ranges):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
    from torchao.quantization.pt2e import quantize_pt2e

    config = xnnpack_quantizer.get_symmetric_quantization_config(
        is_per_channel=per_channel, is_dynamic=dynamic, **ranges
    )
    quantizer = xnnpack_quantizer.XNNPACKQuantizer().set_global(config)
    observed = quantize_pt2e.prepare_pt2e(torch.export.export(copy.deepcopy(model), inputs).module(), quantizer)
    for each in calibration or [inputs]:
        observed(*each)
    return quantize_pt2e.convert_pt2e(observed)


def without(config):
    """An XNNPACK partitioner that lacks one of its rules, such as "PreluConfig"."""
    return XnnpackPartitioner([rule for rule in ALL_PARTITIONER_CONFIGS if rule.__name__ != config])


def leaving_out(module):
    """An XNNPACK partitioner that keeps one module's ops out of the delegate."""

    def unless_inside(check):
        return lambda node, program: (
            check(node, program) and all(path != module for path, _ in node.meta.get("nn_module_stack", {}).values())
        )

    partitioner = XnnpackPartitioner()
    for config in partitioner.target_partitioner_configs.values():
        config.check_constraints = unless_inside(config.check_constraints)
    return partitioner


def export(
    folder,
    methods,
    *,
    xnnpack=False,
    record=True,
    dynamic_shapes=None,
    constant_methods=None,
    transform_passes=None,
    **backend,
):
    """Write the program and record of {name: (module, inputs)}. `xnnpack` may be a partitioner."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if xnnpack is True:
        xnnpack = XnnpackPartitioner()
    graphs = {
        name: torch.export.export(*pair, dynamic_shapes=(dynamic_shapes or {}).get(name))
        for name, pair in methods.items()
    }
    program = to_edge_transform_and_lower(
        graphs["forward"] if list(graphs) == ["forward"] else graphs,
        partitioner=[xnnpack] if xnnpack else [],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
        constant_methods=constant_methods,
        transform_passes=transform_passes,
        generate_etrecord=record,
    ).to_executorch(ExecutorchBackendConfig(**backend))
    (folder / "model.pte").write_bytes(program.buffer)
    program.write_tensor_data_to_file(str(folder))
    if record:
        program.get_etrecord().save(folder / "model.etrecord")
    return program


def run(folder, calls, *, debug_bytes=0, trace="trace.etdp"):
    """Run [(method, inputs), ...] on the C++ runtime; write the trace and return each call's outputs."""
    folder = Path(folder)
    data = next(folder.glob("*.ptd"), None)
    program = Runtime.get().load_program(
        folder / "model.pte", enable_etdump=bool(trace), debug_buffer_size=debug_bytes, data_path=data
    )
    loaded, results = {}, []
    for name, inputs in calls:
        if name not in loaded:
            loaded[name] = program.load_method(name)
        results.append(loaded[name].execute(inputs))
    if trace:
        program.write_etdump_result_to_file(str(folder / trace), str(folder / "debug.bin") if debug_bytes else None)
    return results


def capture(folder, model, inputs, *, runs=3, debug_bytes=0, **lowering):
    export(folder, {"forward": (model, inputs)}, **lowering)
    return run(folder, [("forward", inputs)] * runs, debug_bytes=debug_bytes)


def decoded_blocks(path, name="Execute"):
    return [block for block in deserialize_from_etdump_flatcc(Path(path).read_bytes()).run_data if block.name == name]
