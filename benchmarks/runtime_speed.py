"""The reference runtime beside eager PyTorch: agreement, speed, the cost of tracing, and `fused`."""

import sys

import torch

import etscope
from benchmarks import measure, workloads
from etscope.export import lower
from etscope.inspector.numerics.metrics import snr_db
from etscope.runtime import Tracer, load

sys.modules["executorch"] = None  # None of this may need it.


def compare(name, repeats):
    model, inputs = workloads.load(name)
    expected = model(*inputs)
    result = etscope.profile(model, inputs, runs=1, warmup=0, tensors="outputs").tensors()["value"].item()
    print(f"{name}: profile() agrees with eager at {snr_db(torch.tensor(result.numpy()), expected):.0f} dB")
    if not repeats:
        return
    plain, fused = (load(lower(model, inputs, backends=backends).buffer) for backends in ([], ["fused"]))
    methods = {
        "untraced": plain.load_method(),
        "traced": plain.load_method(tracer=Tracer()),
        "fused": fused.load_method(),
        "fused, profiling": fused.load_method(backend_options={"fused": {"executor": "profiling"}}),
    }
    functions = {"eager": lambda: model(*inputs)} | {
        label: lambda method=method: method.execute(inputs) for label, method in methods.items()
    }
    measure.interleaved(functions, 3)
    times = measure.interleaved(functions, repeats)
    print(
        "  " + "; ".join(f"{label} {time * 1e3:.1f} ms ({time / times['eager']:.2f}x)" for label, time in times.items())
    )
    print(
        f"  tracing adds {times['traced'] / times['untraced'] - 1:.1%}; "
        f"fused takes {times['fused'] / times['untraced']:.2f}x the undelegated time"
    )


if __name__ == "__main__":
    with torch.no_grad():
        for name, repeats in (("resnet", 25), ("minilm", 150), ("gpt2", 0)):
            compare(name, repeats)
