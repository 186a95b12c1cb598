"""Which kernel runs a layer."""

import pytest
import torch

from etscope.backends.lowbit import packing
from etscope.backends.lowbit.kernels import KernelEntry
from etscope.backends.lowbit.selector import Selector

pytestmark = pytest.mark.torch


@pytest.mark.parametrize(
    "format, feature, message",
    [
        ("lut2", "AVX2", "it supports int4.*kernels that can: portable, dequantized"),
        ("int4", "DEFAULT", "needs a CPU with"),
    ],
)
def test_a_kernel_that_cannot_run_the_weights_says_why(format, feature, message):
    with pytest.raises(ValueError, match=message):
        Selector(frozenset([feature])).choose(packing.pack(torch.randn(16, 32), format, 32), 1, "torch_int4")


class FakeClock:
    now = 0.0

    def kernel(self, name, cost):
        """It takes `cost(rows)` on this clock."""

        def multiply(x):
            self.now += cost(len(x))

        return KernelEntry(name=name, formats=frozenset(["int8"]), prepare=lambda weights: multiply)


def test_the_selector_picks_the_fastest_for_the_shape_and_remembers():
    clock = FakeClock()
    kernels = [clock.kernel("per_row", lambda rows: rows), clock.kernel("flat", lambda rows: 10)]
    selector = Selector(frozenset(), kernels, lambda: clock.now)
    packed = packing.pack(torch.randn(4, 4), "int8", 4)
    assert selector.choose(packed, 1).kernel.name == "per_row"
    assert selector.choose(packed, 64).kernel.name == "flat"
    before = clock.now
    assert selector.choose(packed, 64).kernel.name == "flat"
    assert clock.now == before
