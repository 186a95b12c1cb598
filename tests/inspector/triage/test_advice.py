"""Following each kind of advice, with real ExecuTorch, removes its finding. Both sides get their times by one rule."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from etscope import Inspector, rewrite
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


def fixed(model, inputs):
    return rewrite(torch.export.export(model, inputs)).module(check_guards=False)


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
    folded = fixed(model, inputs)
    assert "constant work" not in found(folded, inputs, slower)


def test_constant_work(found):
    model = models.Function(lambda layer, x: layer(x) + layer.weight.cumsum(0).exp()[:2], nn.Linear(8, 8))
    inputs, slower = (torch.randn(2, 8),), slowing("cumsum", 20)
    finding = found(model, inputs, slower)["constant work"]
    assert f"{1 / (1 - finding.share):.2f} times" in finding.advice
    folded = fixed(model, inputs)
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


def test_attentions_guards_are_one_finding_with_the_size_of_the_scores(found):
    def attend(x, mask):
        for _ in range(2):
            x = F.scaled_dot_product_attention(x, x, x, mask)
        return x

    model, inputs = models.Function(attend), (torch.randn(1, 4, 50, 8), torch.rand(1, 1, 50, 50) < 0.5)
    findings = found(model, inputs, slowing("native_call", 20))
    assert "2 attentions" in findings["attention guard"].evidence and "40.0 kB" in findings["attention guard"].evidence
    assert "fallback" not in findings and "attention guard" not in found(fixed(model, inputs), inputs)


def test_a_decoder_that_projects_the_encoders_output_at_every_step(found):
    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.query, self.key = nn.Embedding(9, 16), nn.Linear(16, 16), nn.Linear(16, 16)
            self.register_buffer("cache", torch.zeros(1, 4, 16))

        def forward(self, ids, encoded, position):
            self.cache[:, position] = self.query(self.tokens(ids))
            return self.cache @ self.key(encoded).mT

    inputs = torch.tensor([[1]]), torch.randn(1, 30, 16), torch.tensor([0])
    assert found(Decoder().requires_grad_(False), inputs, slowing("Fully", 20))["repeated projection"].module == "key"


def test_a_program_with_no_trace_lists_what_is_not_delegated_and_fix_covers_what_it_says(tmp_path, cli):
    def forward(layer, norm, x):
        x = norm(layer(x)).cumsum(1)
        pooled = F.avg_pool2d(x, 3, 1, 1) + F.interpolate(x, scale_factor=2.0).mean(1, keepdim=True)[..., :8, :8]
        return pooled.softmax(1).split(4, 1)[1].sum(0) ** 3, x[:, 2] ** 0.3

    model = models.Function(forward, nn.Conv2d(8, 8, 1), nn.GroupNorm(2, 8))

    def undelegated(folder, module):
        oracle.export(folder, {"forward": (module, IMAGE)}, xnnpack=True)
        return Inspector.open(folder).triage()

    before = undelegated(tmp_path / "before", model)
    promised = before[before["advice"].str.contains("etscope fix")]
    assert before["share"].isna().all() and before.set_index("op").loc["native_group_norm", "module"] == "layers.1"
    assert len(promised) == 9 and sorted(before.drop(promised.index)["op"]) == ["cumsum", "pow"]
    assert sorted(undelegated(tmp_path / "after", fixed(model, IMAGE))["op"]) == ["cumsum", "pow"]
    rows = cli("triage", tmp_path / "before", "--delegation", "--format", "json").json["rows"]
    assert [(row["delegated"], row["undelegated"]) for row in rows if row["op"] in ("pow", "convolution")] == [
        (0, 2),
        (1, 0),
    ]
