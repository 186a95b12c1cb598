"""The selector's pick beside the fastest kernel, timed afresh, over a grid of shapes."""

import itertools
from collections import Counter
from functools import partial

import torch

from benchmarks import measure
from etscope.backends.lowbit.kernels import KERNELS
from etscope.backends.lowbit.packing import pack
from etscope.backends.lowbit.selector import Selector, cpu_features

FORMATS = ("int4", "int8", "lut2")
WEIGHT_SHAPES = ((256, 256), (1536, 384), (2048, 2048))
INPUT_ROWS = (1, 4, 16, 128)
GROUP_SIZE = 32
CLOSE_ENOUGH = 0.15  # Of the fastest kernel's time.


def picks_and_ratios(selector, format, shape):
    """For each size of input: the kernel picked, and its time over the fastest one's."""
    weights = pack(torch.randn(shape), format, GROUP_SIZE)
    kernels = {kernel.name: kernel.prepare(weights) for kernel in KERNELS if format in kernel.formats}
    for rows in INPUT_ROWS:
        pick = selector.choose(weights, rows).kernel.name
        x = torch.randn(rows, weights.inputs)
        times = measure.interleaved({name: partial(kernel, x) for name, kernel in kernels.items()}, repeats=25)
        yield pick, times[pick] / min(times.values())


if __name__ == "__main__":
    selector = Selector(cpu_features())
    results = []
    for format, shape in itertools.product(FORMATS, WEIGHT_SHAPES):
        results += picks_and_ratios(selector, format, shape)
    picks, ratios = zip(*results, strict=True)
    close = [ratio for ratio in ratios if ratio <= 1 + CLOSE_ENOUGH]
    print(
        f"{len(ratios)} shapes: the pick takes at worst {max(ratios):.2f}x the fastest kernel's time; "
        f"{len(close)} are within {CLOSE_ENOUGH:.0%}; picks: {dict(Counter(picks))}"
    )
