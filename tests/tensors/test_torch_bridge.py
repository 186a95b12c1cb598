"""Tensors to torch and back, against torch itself."""

import pytest
import torch

from etscope.tensors.torch_bridge import from_torch, to_torch

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("name", ["float8_e5m2", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz"])
def test_float8_widens_as_torch_does(name):
    every = torch.arange(256, dtype=torch.uint8).view(getattr(torch, name))
    torch.testing.assert_close(torch.tensor(from_torch(every).numpy()), every.float(), equal_nan=True, atol=0, rtol=0)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.bfloat16, torch.complex64])
def test_a_tensor_of_any_layout_comes_back(dtype):
    whole = torch.arange(24).view(2, 3, 4).to(dtype)
    for tensor in (whole, whole.permute(2, 0, 1), whole[:, ::2], whole[1, 2, 3], whole[:0]):
        assert torch.equal(to_torch(from_torch(tensor)), tensor)
