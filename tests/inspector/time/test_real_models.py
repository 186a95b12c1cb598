"""Work against torch's own count, and sections of a transformer whose names give nothing away."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from etscope import Inspector
from etscope.inspector.attribution.profile import Selection
from etscope.inspector.opening import open_profile
from etscope.inspector.time.work import measure_work
from tests import oracle

pytestmark = pytest.mark.torch


class ResidualAttentionBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(16, 48), nn.Linear(16, 16)
        self.c, self.d = nn.Linear(16, 40), nn.Linear(40, 16)
        self.e = nn.LayerNorm(16)

    def forward(self, x):
        queries, keys, values = self.a(x).chunk(3, -1)
        x = self.e(x + self.b((queries @ keys.mT).softmax(-1) @ values))
        return x + self.d(self.c(x).relu())


class Anonymous(nn.Module):
    def __init__(self):
        super().__init__()
        self.f = nn.Embedding(50, 16)
        self.g = nn.Sequential(ResidualAttentionBlock(), ResidualAttentionBlock())
        self.h = nn.Linear(16, 50)

    def forward(self, tokens):
        return self.h(self.g(self.f(tokens)))


class WideBias(nn.Module):
    def forward(self, bias, first, second):
        return torch.addmm(bias, first, second)


def torchs_count(model, inputs):
    with FlopCounterMode(display=False) as counter:
        model(*inputs)
    return counter.get_total_flops()


def our_counts(folder, **selection):
    """For each phase, of every layer, even one too quick for its clock."""
    profile = open_profile(folder)
    phases = profile.layer_times(profile.select(Selection(**selection)))
    return [sum(work.flops for work in measure_work(profile, layer_times).work.values()) for layer_times in phases]


def our_count(folder, **selection):
    (count,) = our_counts(folder, **selection)
    return count


@pytest.fixture(scope="module", params=[False, True], ids=["portable", "xnnpack"])
def anonymous(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("anonymous")
    model = Anonymous().eval()
    calls = [(torch.zeros(1, length, dtype=torch.long),) for length in (9, 3, 5)]
    lengths = {"forward": ({1: torch.export.Dim("length", max=64)},)}
    oracle.export(folder, {"forward": (model, calls[0])}, xnnpack=request.param, dynamic_shapes=lengths)
    oracle.run(folder, [("forward", inputs) for inputs in calls])
    np.savez(folder / "calls.npz", **{f"{run}/forward/in0": inputs[0].numpy() for run, inputs in enumerate(calls)})
    return folder, model, calls


def test_each_dynamic_runs_work_equals_torchs_count(anonymous):
    folder, model, calls = anonymous
    for run, inputs in enumerate(calls):
        assert our_count(folder, select=str(run)) == torchs_count(model, inputs)
    assert set(our_counts(folder)) == {torchs_count(model, inputs) for inputs in calls}  # Sizes are not blended.


def test_sections_come_from_the_dataflow(anonymous):
    (phase,) = Inspector.open(anonymous[0], phases="prefill*").table("phase").attrs["generation"]["phases"]
    layers = {each["section"]: {layer["layer"] for layer in each["layers"]} for each in phase["split"]["sections"]}
    assert layers["attention"] == {"g.*", "g.*.a", "g.*.b"}
    assert layers["mlp"] - {"g.*"} == {"g.*.c", "g.*.d"}
    assert layers["output_layer"] == {"h"}
    assert {"f", "g.*", "g.*.e"} <= layers["rest"]


@pytest.mark.parametrize("name", ["conv", "conv_xnnpack", "conv_int8"])
def test_fixed_work_equals_torchs_count(real, name):
    _, inputs = real("conv").calls[0]
    assert our_count(real(name).folder) == torchs_count(real("conv").model, inputs)


def test_a_bias_that_is_a_matrix_is_not_multiplied(tmp_path):
    inputs = (torch.ones(4, 6), torch.ones(4, 32), torch.ones(32, 6))
    oracle.capture(tmp_path, WideBias(), inputs)
    assert our_count(tmp_path) == torchs_count(WideBias(), inputs)
