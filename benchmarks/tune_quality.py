"""`tune` beside the usual uniform exports, which ExecuTorch makes and runs alone, on unseen inputs: `[MODEL ...]`."""

import sys
import time
from unittest.mock import patch

import torch
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerGroup, quantize_

import etscope
from benchmarks import tune_data, workloads
from tests import oracle

FLOOR_DB = 30
INPUTS = {"distilbert": 64, "gpt2": 32, "resnet": 32}
UNSEEN = 64


def uniform(name, setting, calibration):
    folder = workloads.DATA / "uniform" / f"{name}-{setting}"
    if not (folder / "model.etrecord").exists():
        model = tune_data.model(name)
        if setting == "4-bit":
            quantize_(model, Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32)))
        elif setting != "float":
            # As it is, the quantizer turns integer scalars into floats, and fails on both transformers.
            with patch.object(XNNPACKQuantizer, "transform_for_annotation", lambda _, graph: graph):
                model = oracle.quantize(model, calibration[0], dynamic=setting == "dynamic", calibration=calibration)
        oracle.export(folder, {"forward": (model, calibration[0])}, xnnpack=True)
    return folder


def snr_db(folder, calls, expected):
    """Of the worst call."""
    import executorch.kernels.quantized  # noqa: F401

    outputs = torch.stack(
        [returned[0] for returned in oracle.run(folder, [("forward", call) for call in calls], trace=None)]
    )
    signal, noise = (values.flatten(1).square().sum(1) for values in (expected, outputs - expected))
    return float(10 * torch.log10(signal / noise).min())


def measure(name):
    model, given = tune_data.model(name), tune_data.inputs(name, INPUTS[name], seed=0)
    folder = workloads.DATA / f"tuned-{name}"
    start = time.perf_counter()
    table = etscope.tune(model, given, min_snr_db=FLOOR_DB, folder=folder)
    print(f"{name}: {table.attrs['exports']} exports, {time.perf_counter() - start:.0f} s", *table.attrs["notes"])
    print(table.drop(columns=["unit", "meets_floor"]).to_string(float_format="{:.1f}".format), flush=True)
    plans = table[table["measured"] & table["predicted_time"].notna()]
    print("  predicted over measured time:", *(plans["predicted_time"] / plans["time"]).round(3))

    unseen = tune_data.inputs(name, UNSEEN, seed=1)
    expected = torch.stack([model(*call) for call in unseen])
    is_channels_last = "channels-last" in table.loc[table["chosen"], "layers"].item()
    laid_out = [(x.to(memory_format=torch.channels_last),) for (x,) in unseen] if is_channels_last else unseen
    print(f"  chosen: {snr_db(folder, laid_out, expected):.1f} dB on the worst of {UNSEEN} unseen inputs", flush=True)
    for setting in ("float", "dynamic", "static", "4-bit"):
        other = uniform(name, setting, given[::2])
        ratio = etscope.compare(other, folder, inputs=unseen[0], time_limit=20).methods["ratio"].item()
        print(f"  uniform {setting}: {snr_db(other, unseen, expected):.1f} dB; chosen takes {ratio:.2f} of its time")


if __name__ == "__main__":
    with torch.no_grad():
        for name in sys.argv[1:] or INPUTS:
            measure(name)
