"""The low-bit formats and kernels, against a float product."""

import pytest
import torch

from etscope.accuracy.measure import snr_db
from etscope.backends.lowbit import packing, payload
from etscope.backends.lowbit.kernels import KERNELS
from etscope.errors import Damage

pytestmark = pytest.mark.torch


@pytest.mark.parametrize(
    "format, decibels", [("lut1", 4), ("lut2", 9), ("lut3", 15), ("lut4", 22), ("int4", 20), ("int8", 40)]
)
def test_every_kernel_computes_every_format_that_it_claims(format, decibels):
    weight = torch.randn(48, 96)
    x = torch.randn(5, 96)
    packed = payload.read_weights(memoryview(packing.pack(weight, format, 32).to_bytes()))
    assert len(packed.codes) == weight.numel() * payload.BITS[format] // 8
    for kernel in (kernel for kernel in KERNELS if format in kernel.formats):
        product = kernel.prepare(packed)(x)
        assert snr_db(product, x @ weight.T) > decibels
        assert snr_db(product, x @ packing.unpack(packed).T) > 40


def test_an_unsupported_format_lists_what_is_supported():
    data = packing.pack(torch.randn(16, 32), "lut2", 32).to_bytes()
    with pytest.raises(Damage, match="fp6 version 1 is not supported.*lut1, lut2"):
        payload.read_weights(memoryview(data.replace(b"lut2", b"fp6\0")))
