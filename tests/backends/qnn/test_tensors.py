"""Numerics on real captures from QNN's HTP emulator."""

import shutil

import numpy as np
import pytest

from etscope import Inspector
from tests.backends.qnn.captures import NAMES, folder

pytestmark = pytest.mark.torch

MLP = ["fc1", "relu1", "fc2", "relu2", "fc3", "relu3", "fc4", "relu4", "fc5", "relu5", "fc6"]


@pytest.mark.parametrize("name", NAMES)
def test_a_healthy_model_matches(name):
    result = Inspector.open(folder(name)).numerics()
    assert (result.attrs["verdict"], result.attrs["coverage"]) == ("match", 1)


def test_each_dumped_tensor_is_checked():
    rows = Inspector.open(folder("qnndump-mlp")).numerics().query("op in ('linear', 'relu')")
    assert rows["module"].tolist() == MLP
    assert rows["local_snr_db"].min() > 39


@pytest.mark.parametrize("layer", MLP)
def test_a_corrupted_tensor_names_its_layer(layer, tmp_path):
    capture = shutil.copytree(folder("qnndump-mlp"), tmp_path / "capture")
    dumped = Inspector.open(folder("qnndump-mlp")).tensors().query("role == 'inner'")["value"]
    steps = dumped.iloc[1 + MLP.index(layer)].numpy()  # The first is the quantized input.
    noisy = (steps + np.random.default_rng(0).normal(0, 6, steps.shape)).round().clip(0, 255).astype(np.uint8)
    buffer = (capture / "debug.bin").read_bytes()
    (capture / "debug.bin").write_bytes(buffer.replace(steps.tobytes(), noisy.tobytes(), 1))
    result = Inspector.open(capture).numerics().attrs
    assert (result["verdict"], result["first_divergence"]["module"]) == ("diverged", layer)
