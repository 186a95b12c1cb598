"""What `fix` gains over ExecuTorch's default XNNPACK export, on one thread: `[MODEL ...]`.

With `--onnx MODEL ...`, the programs of an earlier run take turns with ONNX Runtime.
That needs onnxruntime and onnxscript.
"""

import statistics
import sys
import tempfile
import time
from dataclasses import replace
from unittest.mock import patch

import torch

import etscope
from benchmarks import fix_models, workloads
from etscope.experiments.compare.session import run_comparison

_FIGURES = ("time", "undelegated_time", "snr_db")


def made(name):
    torch.manual_seed(0)
    model = getattr(fix_models, name)()
    return model if isinstance(model, tuple) else (model, None)


def gain(name):
    folder, start = workloads.DATA / f"fixed-{name}", time.perf_counter()
    facts = {}

    def keeping_captures(programs, target, plan):
        with tempfile.TemporaryDirectory() as kept:
            comparison = run_comparison(programs, target, replace(plan, folder=kept))
            for side in ("base", "new"):
                ops = etscope.Inspector.open(f"{kept}/{side}").delegation()
                facts[f"{side}_undelegated_time"] = ops["undelegated_time"].sum()
        return comparison

    with patch("etscope.experiments.fix.session.run_comparison", keeping_captures):
        table = etscope.fix(*made(name), threads=1, time_limit=15, folder=folder)
    facts |= table.attrs
    print(table.drop(columns=["unit", "change", "layers"]).to_string(float_format="{:.1f}".format), *facts["notes"])
    pairs = (f"{key} {facts.get(f'base_{key}') or 0:.1f} to {facts.get(f'new_{key}') or 0:.1f}" for key in _FIGURES)
    print(
        f"{name}: {facts['verdict']}, {facts['speedup']:.2f}x; {'; '.join(pairs)}; "
        f"size {facts['new_bytes'] / facts['base_bytes']:.3f}; "
        f"{facts['lowerings']} lowerings, {time.perf_counter() - start:.0f} s",
        flush=True,
    )
    return facts["speedup"]


def beside_onnx_runtime(name):
    import onnxruntime
    from executorch.extension.pybindings import portable_lib
    from executorch.runtime import Runtime

    model, inputs = made(name)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(model.eval(), inputs, f"{folder}/model.onnx", verbose=False)
        session = onnxruntime.InferenceSession(f"{folder}/model.onnx", options)
    feed = {spec.name: tensor.numpy() for spec, tensor in zip(session.get_inputs(), inputs, strict=True)}
    portable_lib._unsafe_reset_threadpool(1)  # noqa: SLF001
    program = Runtime.get().load_program(workloads.DATA / f"fixed-{name}" / "model.pte")
    method = program.load_method("forward")
    ratios = [seconds(lambda: session.run(None, feed)) / seconds(lambda: method.execute(inputs)) for _ in range(31)]
    print(
        f"{name}: {statistics.median(ratios[1:]):.2f} times ONNX Runtime {onnxruntime.__version__}'s speed", flush=True
    )


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


if __name__ == "__main__":
    with torch.no_grad():
        if sys.argv[1:2] == ["--onnx"]:
            for name in sys.argv[2:]:
                beside_onnx_runtime(name)
        elif sys.argv[1:]:
            for name in sys.argv[1:]:
                gain(name)
        else:
            for models in (fix_models.DESIGNED_ON, fix_models.HELD_OUT, [fix_models.resnet]):
                print(f"Geometric mean: {statistics.geometric_mean([gain(model.__name__) for model in models]):.2f}")
