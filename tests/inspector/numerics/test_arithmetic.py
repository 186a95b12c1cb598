"""A delegate that computes in float16. The program is real; the outputs are eager PyTorch's, in half precision."""

import copy

import numpy as np
import pytest
import torch

from etscope import Inspector
from tests import models
from tests.backends.vulkan.lowering import lower

pytestmark = pytest.mark.torch


def verdict(folder, inputs, output):
    np.savez(folder / "calls.npz", **{"0/forward/in0": inputs[0].numpy(), "0/forward/out0": output.numpy()})
    return Inspector.open(folder).numerics().attrs["verdict"]


@pytest.mark.parametrize("force_fp16, expected", [(True, "match"), (False, "diverged")])
def test_vulkan_is_held_to_the_precision_that_it_was_compiled_for(tmp_path, force_fp16, expected):
    model, inputs = models.chain(16, 32, 8)
    lower(tmp_path, {"forward": (model, inputs)}, options={"force_fp16": force_fp16})
    with torch.no_grad():
        in_half = copy.deepcopy(model).half()(inputs[0].half()).float()
    assert verdict(tmp_path, inputs, in_half) == expected
    assert verdict(tmp_path, inputs, in_half * 1.1) == "diverged"
