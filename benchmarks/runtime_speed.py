"""The reference runtime beside eager PyTorch: agreement, speed, the cost of tracing, and `fused`."""

import sys
from functools import partial

import torch

import etscope
from benchmarks import measure, workloads
from etscope.accuracy.measure import snr_db
from etscope.export import lower
from etscope.runtime import Tracer, load

sys.modules["executorch"] = None  # None of this may need it.


REPEATS = {"resnet": 25, "minilm": 150}  # A few seconds for each setting.


def agreement(name, model, inputs):
    inspector = etscope.profile(model, inputs, runs=1, warmup=0, tensors="outputs")
    result = torch.tensor(inspector.tensors()["value"].item().numpy())
    print(f"{name}: profile() agrees with eager at {snr_db(result, model(*inputs)):.0f} dB")


def speed(model, inputs, repeats):
    plain = load(lower(model, inputs).buffer)
    fused = load(lower(model, inputs, backends=["fused"]).buffer)
    methods = {
        "untraced": plain.load_method(),
        "traced": plain.load_method(tracer=Tracer()),
        "fused": fused.load_method(),
        "fused, profiling": fused.load_method(backend_options={"fused": {"executor": "profiling"}}),
    }
    functions = {"eager": partial(model, *inputs)}
    functions |= {label: partial(method.execute, inputs) for label, method in methods.items()}
    measure.interleaved(functions, repeats=3)  # Warms up, and lets the profiling executor specialise.
    times = measure.interleaved(functions, repeats)
    shown = [f"{label} {time * 1e3:.1f} ms ({time / times['eager']:.2f}x)" for label, time in times.items()]
    print("  " + "; ".join(shown))
    print(
        f"  tracing adds {times['traced'] / times['untraced'] - 1:.1%}; "
        f"fused takes {times['fused'] / times['untraced']:.2f}x the undelegated time"
    )


if __name__ == "__main__":
    with torch.no_grad():
        for name in ("resnet", "minilm", "gpt2"):
            model, inputs = workloads.load(name)
            agreement(name, model, inputs)
            if name in REPEATS:
                speed(model, inputs, REPEATS[name])
