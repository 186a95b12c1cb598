"""`profile` exports what the user would, and keeps what their own model returns."""

import copy
import json

import numpy as np
import pytest
import torch
from torch import nn

import etscope
from etscope.program.reader import read_program
from tests import models, oracle, sharing

pytestmark = pytest.mark.torch

RUNTIMES = ["reference", "executorch"]


def profile(folder, *arguments, **options):
    """The capture's notes, saved calls and eager outputs."""
    etscope.profile(*arguments, **({"runs": 1, "warmup": 1} | options), folder=folder)
    notes = " ".join(json.loads((folder / "capture.json").read_text())["notes"])
    eager = dict(np.load(folder / "eager.npz")) if (folder / "eager.npz").exists() else None
    return notes, dict(np.load(folder / "calls.npz")), eager


def assert_agree(calls, eager, atol=1e-5):
    outputs = {name: value for name, value in calls.items() if "/out" in name}
    assert outputs
    torch.testing.assert_close(outputs, eager, atol=atol, rtol=0)


@oracle.only_1_5
def test_a_channels_last_input_gives_what_the_users_own_export_does(tmp_path):
    """ExecuTorch's layer norm misreads it, and a contiguous copy would hide that."""
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.LayerNorm(8)).eval()
    inputs = (torch.randn(1, 3, 8, 8).to(memory_format=torch.channels_last),)
    ((theirs,),) = oracle.capture(tmp_path / "theirs", model, inputs, runs=1, xnnpack=True, record=False)
    notes, calls, eager = profile(tmp_path / "ours", model, inputs, runtime="executorch")
    assert (tmp_path / "ours/model.pte").read_bytes() == (tmp_path / "theirs/model.pte").read_bytes()
    np.testing.assert_array_equal(calls["0/forward/out0"], theirs)
    np.testing.assert_allclose(eager["0/forward/out0"], model(*inputs).detach(), atol=1e-6)
    assert not np.allclose(theirs, eager["0/forward/out0"], atol=0.1)
    assert notes == ""


def test_inputs_of_other_strides(tmp_path):
    inputs = torch.randn(3, 4).t(), torch.randn(4, 6)[:, ::2], torch.randn(3).expand(4, 3)
    model = models.Function(lambda a, b, c: (a + a, b * c))
    notes, calls, eager = profile(tmp_path, model, inputs, runtime="executorch")
    method = read_program(tmp_path / "model.pte").methods["forward"]
    assert [method.values[index].dim_order for index in method.inputs] == [(1, 0), (0, 1), (0, 1)]
    assert_agree(calls, eager)
    assert ["Input 0" in notes, "Input 1" in notes, "Input 2" in notes] == [False, True, True]
    notes, calls, eager = profile(tmp_path, model, inputs, runtime="reference")
    assert_agree(calls, eager)
    assert notes.count("was made contiguous") == 3


class Averaging(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("average", torch.ones(4))
        self.register_buffer("count", torch.zeros(1))
        self.register_buffer("scale", torch.full((4,), 2.0))

    def forward(self, x, pair, *, gain):
        self.average.mul_(0.5).add_(x)
        self.count.add_(1)
        pair[1].mul_(self.scale)
        return {"centred": (x - self.average) * gain + pair[0] * self.count, "average": self.average + 0}


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_state_and_changed_inputs(tmp_path, runtime):
    model = nn.ModuleDict({"inner": Averaging()})
    model.forward = lambda x, pair, gain: model["inner"](x, pair, gain=gain)  # A copy of it reaches the original.
    inputs, kwargs = (torch.randn(4), [torch.randn(4), torch.randn(4)]), {"gain": torch.randn(4)}
    before = copy.deepcopy((model.state_dict(), inputs, kwargs, torch.get_rng_state()))
    notes, calls, eager = profile(tmp_path, model, inputs, kwargs=kwargs, runtime=runtime)
    torch.testing.assert_close((model.state_dict(), inputs, kwargs, torch.get_rng_state()), before, atol=0, rtol=0)
    assert set(eager) == {f"{run}/forward/out{position}" for run in (0, 1) for position in (0, 1, 2)}
    assert_agree(calls, eager)
    np.testing.assert_allclose(eager["1/forward/out2"], 0.25 + 1.5 * inputs[0], atol=1e-6)
    assert "initial value of inner.average, which" in notes


def test_eager_outputs_come_from_the_module_and_not_its_graph(tmp_path):
    model = models.Function(lambda x: x * (2 if torch.compiler.is_exporting() else 3))
    _, calls, eager = profile(tmp_path, model, (torch.ones(1),))
    assert (calls["0/forward/out0"], list(eager), eager["0/forward/out0"]) == (2, ["0/forward/out0"], 3)


def test_methods_share_in_eager_what_the_modules_do(tmp_path):
    _, calls, eager = profile(tmp_path, sharing.methods(), dict.fromkeys(["write", "read"], sharing.INPUTS))
    assert list(eager) == ["0/write/out0", "1/read/out0", "2/write/out0", "3/read/out0"]
    assert (eager["1/read/out0"][0], calls["1/read/out0"][0]) == ((1 + 5) * 5 + 2, 1 * 5 + 2)


def test_an_exported_program_is_run_from_its_initial_state(tmp_path):
    inputs = torch.randn(1, 6), torch.tensor([2])
    exported = torch.export.export(models.Memory().requires_grad_(False), inputs)
    notes, calls, eager = profile(tmp_path, exported)
    assert_agree(calls, eager)
    assert notes == "" and not exported.state_dict["slots"].any()


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_a_model_that_torch_will_not_copy_by_itself(tmp_path):
    _, calls, eager = profile(tmp_path, nn.utils.weight_norm(nn.Linear(4, 4)), (torch.randn(2, 4),))
    assert_agree(calls, eager)


@pytest.mark.parametrize(
    "function, reason",
    [
        (lambda x: x + torch.rand(2), "random numbers"),
        (lambda x: x + 1 if torch.compiler.is_exporting() else 1 / 0, "ZeroDivisionError"),
        (lambda x: x + 1 if torch.compiler.is_exporting() else (x, x), "gave 2 outputs"),
    ],
)
def test_outputs_that_cannot_be_compared_are_not_saved(tmp_path, function, reason):
    notes, _, eager = profile(tmp_path, models.Function(function), (torch.ones(2),))
    assert eager is None and reason in notes


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("bits", [8, 4])
def test_torchao_embeddings(tmp_path, runtime, bits):
    from torchao import quantization as ao

    model = models.Function(lambda table, head, ids: head(table(ids)), nn.Embedding(40, 64), nn.Linear(64, 32)).eval()
    dtype, granularity = {8: (torch.int8, ao.PerAxis(0)), 4: (torch.int4, ao.PerGroup(32))}[bits]
    ao.quantize_(model.layers[0], ao.IntxWeightOnlyConfig(dtype, granularity), lambda *_: True)
    if bits == 4:
        ao.quantize_(model, ao.Int8DynamicActivationIntxWeightConfig(torch.int4, granularity))
    notes, calls, eager = profile(tmp_path, model, (torch.randint(40, (1, 6)),), runtime=runtime, tensors="all")
    assert_agree(calls, eager, atol=0.02 if bits == 4 else 1e-5)
    inspector = etscope.Inspector.open(tmp_path)
    assert inspector.numerics().attrs["verdict"] == "match"
    assert ("do_quant_fusion_and_const_prop" in notes) == (runtime == "executorch")
    if runtime == "executorch":
        rows = inspector.table("event")
        assert rows[rows["op"] == {8: "embedding_byte", 4: "embedding_4bit"}[bits]]["module"].tolist() == ["layers.0"]
