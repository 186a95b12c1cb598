"""The selector's pick beside the fastest kernel, timed afresh, over a grid of shapes."""

import itertools
from collections import Counter

import torch

from benchmarks import measure
from etscope.backends.lowbit.kernels import KERNELS
from etscope.backends.lowbit.packing import pack
from etscope.backends.lowbit.selector import Selector, cpu_features

if __name__ == "__main__":
    selector, ratios, picks = Selector(cpu_features()), [], Counter()
    for format, (outputs, inputs) in itertools.product(
        ("int4", "int8", "lut2"), ((256, 256), (1536, 384), (2048, 2048))
    ):
        weights = pack(torch.randn(outputs, inputs), format, 32)
        kernels = {kernel.name: kernel.prepare(weights) for kernel in KERNELS if format in kernel.formats}
        for rows in (1, 4, 16, 128):
            x, pick = torch.randn(rows, inputs), selector.choose(weights, rows).kernel.name
            times = measure.interleaved(
                {name: lambda kernel=kernel, x=x: kernel(x) for name, kernel in kernels.items()}, 25
            )
            ratios.append(times[pick] / min(times.values()))
            picks[pick] += 1
    print(
        f"{len(ratios)} shapes: the pick takes at worst {max(ratios):.2f}x the fastest kernel's time; "
        f"{sum(ratio <= 1.15 for ratio in ratios)} are within 15%; picks: {dict(picks)}"
    )
