"""Following each kind of advice, with real ExecuTorch, removes its finding. Both sides get their times by one rule."""

import copy

import pytest
import torch
from executorch.exir.passes.constant_prop_pass import constant_prop_pass
from torch import nn
from torch.nn import functional as F

from etscope import Inspector
from tests import models, oracle
from tests.retiming import retimed, slowing, unchanged

pytestmark = pytest.mark.torch


@pytest.fixture
def found(tmp_path):
    def triage(model, inputs, slower=unchanged, xnnpack=True, **lowering):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        oracle.capture(folder / "real", model, inputs, runs=1, xnnpack=xnnpack, **lowering)
        table = Inspector.open(retimed(folder / "real", folder / "timed", seed=0, slower=slower)).triage()
        assert table.loc[table["about"] == "time", "share"].sum() <= 1 + 1e-9
        return {row.finding: row for row in reversed(list(table.itertuples()))}

    return triage


def convolutions(between, count=2):
    def forward(*arguments):
        *layers, x = arguments
        for layer in layers:
            x = between(layer(x))
        return x

    return models.Function(forward, *(nn.Conv2d(8, 8, 3, padding=1) for _ in range(count)))


IMAGE = (torch.randn(1, 8, 8, 8),)


def test_nothing_is_delegated(found):
    assert "nothing is delegated" in found(convolutions(F.relu), IMAGE, xnnpack=False)
    assert "nothing is delegated" not in found(convolutions(F.relu), IMAGE)


def test_fallback(found):
    slower = slowing("native_call", 20)
    assert "x * x * x" in found(convolutions(lambda x: x**3), IMAGE, slower)["fallback"].advice
    assert "fallback" not in found(convolutions(lambda x: x * x * x), IMAGE, slower)


def test_split_graph(found):
    slower = slowing("DELEGATE_CALL", 400)
    assert "elu" in found(convolutions(F.elu, 5), IMAGE, slower)["split graph"].evidence
    assert "split graph" not in found(convolutions(F.leaky_relu, 5), IMAGE, slower)


def test_framework_overhead(found):
    slower = slowing("OPERATOR_CALL", 900)
    assert "more delegation" in found(*models.chain(8, 8, 8), slower, xnnpack=False)["framework overhead"].advice
    assert "framework overhead" not in found(*models.chain(8, 8, 8), slower)


def test_a_weight_that_the_delegate_transposes_in_every_run(found):
    model = models.Function(lambda layer, x: x @ layer.weight.t(), nn.Linear(8, 8))
    inputs, slower = (torch.randn(2, 8),), slowing("Transpose", 20)
    before = found(model, inputs, slower)
    assert "permute_copy" in before["constant work"].evidence and "layout and copies" not in before
    folded = constant_prop_pass(torch.export.export(model, inputs)).module()
    assert "constant work" not in found(folded, inputs, slower)


def test_constant_work(found):
    model = models.Function(lambda layer, x: layer(x) + layer.weight.cumsum(0).exp()[:2], nn.Linear(8, 8))
    inputs, slower = (torch.randn(2, 8),), slowing("cumsum", 20)
    assert "constant_prop_pass" in found(model, inputs, slower)["constant work"].advice
    folded = constant_prop_pass(torch.export.export(model, inputs)).module()
    assert "constant work" not in found(folded, inputs, slower)


def test_layout_and_copies(found):
    model, slower = convolutions(F.relu), slowing("Transpose", 20)
    assert "channels-last" in found(model, IMAGE, slower)["layout and copies"].advice
    assert "layout and copies" not in found(model, (IMAGE[0].to(memory_format=torch.channels_last),), slower)


def test_conversions(found):
    (model, inputs), slower = models.chain(8, 8, 8, 8), slowing("Convert", 20)
    assert "in float" in found(oracle.quantize(model, inputs), inputs, slower)["quantize and dequantize"].advice
    assert "quantize and dequantize" not in found(model, inputs, slower)


def test_float_kernels(found):
    model, inputs = models.chain(64, 64, 64)
    partly = copy.deepcopy(model)
    partly.steps[0] = oracle.quantize(partly.steps[0], inputs)
    assert found(partly, inputs)["float kernels"].module == "steps.1"
    assert "float kernels" not in found(oracle.quantize(model, inputs), inputs)


def test_bound_by_memory(found):
    model, inputs = models.chain(64, 2048, 2560, batch=1)
    finding = found(model, inputs, lambda name, instruction, run: 30 if "GEMM #2" in name else 1)["bound by memory"]
    assert finding.module == "steps.1" and "21.0 MB" in finding.evidence
    assert f"save {finding.share / 2:.0%} to {finding.share * 0.75:.0%}" in finding.advice
    assert "bound by memory" not in found(oracle.quantize(model, inputs, dynamic=True), inputs)
    assert "bound by memory" not in found(model, (torch.randn(128, 64),))


def test_weights_stored_twice(found):
    table, head = nn.Embedding(4096, 96), nn.Linear(96, 4096, bias=False)
    model = models.Function(lambda a, b, c, ids: c(b(a(ids))), table, nn.Linear(96, 96), head)
    inputs = (torch.tensor([[1, 2]]),)
    assert "weights stored twice" not in found(model, inputs)
    head.weight = table.weight
    finding = found(model, inputs)["weights stored twice"]
    assert (finding.module, finding.bytes, finding.share, finding.about) == ("layers.2", 4096 * 96 * 4, 0, "memory")
    assert "weights stored twice" not in found(model, inputs, xnnpack=oracle.leaving_out("layers.2"))


def test_weights_stored_twice_are_of_the_method_that_has_them(tmp_path):
    table, head = nn.Embedding(4096, 96), nn.Linear(96, 4096, bias=False)
    head.weight = table.weight
    decoder = models.Function(lambda a, b, ids: b(a(ids)), table, head)
    methods = {"encoder": models.chain(4, 4), "text_decoder": (decoder, (torch.tensor([[1, 2]]),))}
    oracle.export(tmp_path, methods, xnnpack=True)
    oracle.run(tmp_path, [(name, inputs) for name, (_, inputs) in methods.items()])
    findings = Inspector.open(tmp_path).triage().query("finding == 'weights stored twice'")
    assert findings[["method", "module"]].to_numpy().tolist() == [["text_decoder", "layers.1"]]


def test_a_plan_blown_up_by_a_dynamic_bound(found):
    model = models.Function(lambda layer, x: (layer(x) @ x.mT).cumsum(1) @ x, nn.Linear(8, 8))
    inputs = (torch.randn(1, 16, 8),)

    def up_to(most):
        return found(model, inputs, dynamic_shapes={"forward": (({1: torch.export.Dim("n", max=most)},),)})

    finding = up_to(2048)["dynamic bound"]
    assert "[1, 2048, 8]" in finding.evidence and "[1, 16, 8]" in finding.evidence
    assert finding.bytes == pytest.approx(2 * 2048 * 2048 * 4, rel=0.02)
    assert "dynamic bound" not in up_to(32)
