"""`match` means that every output from the device is right. Wrong ones are made from eager PyTorch's."""

import numpy as np
import pytest
import torch
from torch import nn

import etscope
from etscope import Inspector
from tests import models, oracle
from tests.inspector.numerics.cases import Apply, app_capture, app_run, copied, facts, said, save_calls

pytestmark = pytest.mark.torch


class Heads(nn.Module):
    """Returns a large result, a tiny one, token ids, a flag, its input, a parameter and a duplicate."""

    def __init__(self):
        super().__init__()
        self.body = nn.Linear(6, 300)
        self.gain = nn.Parameter(torch.rand(6) + 1)

    def forward(self, x):
        y = self.body(x)
        large = y * 1000
        return large, y.sigmoid() * 1e-4, y.argmax(-1), y > 0, x, self.gain, large


@pytest.fixture(scope="module", params=["tensors", "outputs", "no program"])
def heads(request, tmp_path_factory):
    torch.manual_seed(0)
    folder, calls = tmp_path_factory.mktemp("heads"), [("forward", (torch.randn(12, 6),)) for _ in range(3)]
    model = Heads().requires_grad_(False)
    oracle.export(folder, {"forward": (model, calls[0][1])}, xnnpack=True)
    oracle.run(folder, calls, debug_bytes=1 << 20 if request.param == "tensors" else 0)
    if request.param == "no program":
        (folder / "model.pte").unlink()
    return folder, calls, [list(model(*inputs)) for _, inputs in calls], request.param


def spoiled(tensor):
    wrong = tensor.clone()
    flat = wrong.view(-1)
    step = flat.abs().max() * 0.05 if tensor.is_floating_point() else 1
    flat[-1] = ~flat[-1] if tensor.dtype == torch.bool else flat[-1] + step
    return wrong


def test_right_outputs_match_whoever_saved_them(heads):
    folder, calls, outputs, mode = heads
    save_calls(folder / "calls.npz", calls, [[each.flatten() for each in run] for run in outputs])
    found = facts(folder)
    assert (found["verdict"], found["evidence"]) == ("match", "tensors" if mode == "tensors" else "outputs")


@pytest.mark.parametrize("position", range(7))
def test_one_wrong_element_in_any_output_of_any_run_diverges(heads, position):
    folder, calls, outputs, _ = heads
    run = position % 3
    changed = [list(each) for each in outputs]
    changed[run][position] = spoiled(changed[run][position])
    save_calls(folder / "calls.npz", calls, changed)
    first = facts(folder)["first_divergence"]
    assert (first["run"], first["output"], first["op"], first["origin"]) == (run, position, "output", "device")


def test_with_nothing_from_the_device_the_first_line_says_so(cli, real, tmp_path):
    folder = copied(real("chain"), tmp_path)
    (folder / "debug.bin").unlink()
    assert facts(folder)["evidence"] == "export"
    assert cli("numerics", folder).out.startswith("match: only the export was checked")


def test_either_index_of_a_tie_is_right():
    scores = torch.tensor([[1.0, 5, 5, 2], [7, 3, 7, 6]])
    inspector = etscope.profile(Apply(lambda x: (x.argmax(-1), x.topk(3).indices)), (scores,), runs=1)

    def verdict(best, top):
        return inspector.numerics(outputs=(torch.tensor(best), torch.tensor(top))).attrs["verdict"]

    assert verdict([2, 2], [[2, 1, 3], [2, 0, 3]]) == verdict([1, 0], [[1, 2, 3], [0, 2, 3]]) == "match"
    assert verdict([3, 0], [[1, 2, 3], [0, 2, 3]]) == "diverged"
    assert verdict([1, 0], [[1, 1, 3], [0, 2, 3]]) == "diverged"


def test_a_channels_last_output_may_be_saved_as_it_lies(real, tmp_path):
    capture = real("channels_last")
    output = capture.model(*capture.calls[0][1]).detach()
    output.permute(0, 2, 3, 1).numpy().tofile(tmp_path / "out.bin")
    for saved in (tmp_path / "out.bin", output.permute(0, 2, 3, 1).flatten(), output.flatten()):
        assert facts(capture.folder, outputs=saved)["verdict"] == "match"
    assert facts(capture.folder, outputs=output.flatten().flip(0))["verdict"] == "diverged"


def test_a_result_of_a_shape_that_depends_on_the_data(tmp_path):
    model = nn.Sequential(nn.Linear(5, 9), Apply(lambda y: y[y < 0].exp())).requires_grad_(False)
    (output,) = app_capture(tmp_path, model, (torch.randn(3, 5),))
    assert (facts(tmp_path)["verdict"], facts(tmp_path)["coverage"]) == ("match", 1)
    assert facts(tmp_path, outputs=output[:-1])["verdict"] == "diverged"


def test_a_result_that_is_all_rounding_is_no_alarm_but_a_wrong_one_is(tmp_path):
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.InstanceNorm2d(3)).requires_grad_(False)
    (output,) = app_capture(tmp_path, model, (torch.ones(1, 2, 14, 14),), xnnpack=True)
    assert facts(tmp_path)["verdict"] == "match"
    assert facts(tmp_path, outputs=output + 0.1)["verdict"] == "diverged"


def test_a_fault_under_the_noise_of_dynamic_quantization_is_found(tmp_path):
    model, (x,) = models.chain(32, 32, 8)
    x = torch.randn(16, 32) * torch.logspace(0, -1, 16)[:, None]
    (output,) = app_capture(tmp_path, oracle.quantize(model, (x,), dynamic=True), (x,), xnnpack=True, tensors=False)
    right = Inspector.open(tmp_path).numerics()
    noise = (output - model(x)).square().mean().sqrt().detach()
    assert right.attrs["verdict"] == "match"
    assert facts(tmp_path, outputs=output + 1.5 * noise * torch.randn_like(output))["verdict"] == "diverged"


def test_an_output_that_the_reference_cannot_compute_is_no_match(tmp_path):
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(12)), Apply(lambda y: (y + torch.rand(2, 4)).tanh()))
    app_capture(tmp_path, model.requires_grad_(False), (torch.randn(2, 4),))
    table = Inspector.open(tmp_path).numerics()
    assert table.attrs["verdict"] == "incomplete" and table.attrs["coverage"] > 0.9
    after = table[table["op"] == "tanh"].iloc[0]
    assert after["local_snr_db"] > 100 and np.isnan(after["snr_db"]) and "no accumulated error" in said(table.attrs)


def test_state_is_followed_through_every_saved_call(real, tmp_path):
    capture = real("stateful")
    folder = copied(capture, tmp_path)
    (folder / "debug.bin").unlink()
    outputs = app_run(folder, capture.calls, tensors=False)
    assert facts(folder)["verdict"] == "match"
    forgetful = app_run(folder, capture.calls[3:], tensors=False)  # As if it had lost its cache before the last call.
    oracle.run(folder, capture.calls)
    save_calls(folder / "calls.npz", capture.calls, [*outputs[:3], *forgetful])
    assert facts(folder)["first_divergence"]["run"] == 3


def test_a_small_error_that_neither_rounding_nor_the_program_explains(real):
    capture = real("chain")
    (output,) = capture.outputs[0]
    assert facts(capture.folder, outputs=output * (1 + 2e-4))["verdict"] == "diverged"
    assert facts(capture.folder, outputs=output * (1 + 2e-6))["verdict"] == "match"
