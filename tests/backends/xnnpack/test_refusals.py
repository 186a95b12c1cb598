"""Our account of the partitioner's constraints, against the partitioner itself."""

import re
import zipfile

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import etscope
from etscope.backends.xnnpack.refusals import refusal
from etscope.inspector.inspector import profile_of
from tests import models, oracle
from tests.retiming import retimed, slowing

pytestmark = pytest.mark.torch

# For each: what is refused, a word of our reason, and what our advice makes of it.
CASES = {
    "padding": (lambda x: F.avg_pool2d(x, 3, 1, 1), "padding", lambda x: F.avg_pool2d(F.pad(x, [1] * 4), 3, 1)),
    "ceil": (lambda x: F.avg_pool2d(x, 3, ceil_mode=True), "ceil_mode", lambda x: F.avg_pool2d(x, 3)),
    "divisor": (lambda x: F.avg_pool2d(x, 2, divisor_override=3), "divisor", lambda x: F.avg_pool2d(x, 2)),
    "softmax": (lambda x: x.softmax(1), "dim 1", lambda x: x.transpose(1, 3).softmax(-1).transpose(1, 3)),
    "selu": (F.selu, "no rule for elu" if oracle.RELEASE == "1.5" else "scale", F.leaky_relu),
    "squeeze": (lambda x: x.squeeze(0), "no rule for squeeze_copy", lambda x: x.view(4, 8, 8)),
    "unsqueeze": (lambda x: x.unsqueeze(0), "not the last", lambda x: x.view(1, 1, 4, 8, 8)),
    "mean": (lambda x: x.mean((2, 3)), "keepdim", lambda x: F.adaptive_avg_pool2d(x, 1)),
    "pow": (lambda x: x**3, "exponent is 3", lambda x: x * x * x),
    "float pow": (lambda x: x**2.0, "exponent is 2.0", lambda x: x**2),
    "alpha": (lambda x: torch.add(x, x.abs(), alpha=2), "alpha", lambda x: x + x.abs() * x),
    "step": (lambda x: x[..., ::2], "step", lambda x: x.view(1, 4, 8, 4, 2)[..., :1]),
    "pad": (lambda x: F.pad(x, [-1, 1]), "negative", lambda x: F.pad(x[..., 1:], [0, 1])),
    "cat": (lambda x: torch.cat([x, x]), "fewer than two", lambda x: torch.cat([x, x.abs()])),
    "mm": (lambda x: x.view(16, 16) @ x.abs().view(16, 16), "computed", lambda x: x.view(4, 8, 8).bmm(x.view(4, 8, 8))),
    "kernel": (lambda x: F.conv2d(x, x.abs()), "computed", None),
    "stride": (lambda x: F.max_pool2d(x, 2, 3), "max_pool2d", lambda x: F.max_pool2d(x, 3, 3)),
    "integers": (lambda x: (x.long() * x.long()).float(), "int64", None),
    "indices": (lambda x: x.max(3)[1].float(), "indices", None),
    "nearest": (lambda x: F.interpolate(x, 16), "no rule", lambda x: F.interpolate(x, 16, mode="bilinear")),
}  # fmt: skip
if oracle.RELEASE != "1.5":
    CASES["dims"] = lambda x: x.view(1, 2, 2, 2, 4, 2, 4).abs(), "more than 6 dims", lambda x: x.view(4, 2, 4, 8).abs()


class Each(nn.Module):
    def __init__(self, functions):
        super().__init__()
        self.entry = nn.Conv2d(4, 4, 1)
        self.cases = nn.ModuleDict({name: models.Function(function) for name, function in functions.items()})

    def forward(self, x):
        x = self.entry(x)
        return [case(x) for case in self.cases.values()]


IMAGE = (torch.randn(1, 4, 8, 8),)
REFUSED = Each({name: case[0] for name, case in CASES.items()})


def left_out(inspector):
    return [site for site in profile_of(inspector).timings.sites if site.kind == "operator" and site.nodes]


def test_each_refusal_is_explained_and_nothing_that_was_delegated_is_refused(tmp_path):
    oracle.export(tmp_path, {"forward": (REFUSED, IMAGE)}, xnnpack=True)
    model = profile_of(etscope.Inspector.open(tmp_path)).models["forward"]
    delegated = {node for number in model.maps.delegates for node in model.graph.nodes(model.maps.handles[number])}
    reasons = dict.fromkeys(CASES, "")
    for node in model.graph.graph.nodes:
        found = refusal(node.operator, (), node, model.graph.graph, oracle.RELEASE)
        assert (found is None) == (node in delegated), node
        if found:
            reasons[node.module.removeprefix("cases.")] += found.reason
    assert {name: reasons[name] for name, case in CASES.items() if case[1] not in reasons[name]} == {}


def test_following_the_advice_gets_each_delegated(tmp_path):
    oracle.capture(tmp_path, Each({name: case[2] for name, case in CASES.items() if case[2]}), IMAGE, xnnpack=True)
    assert [(site.layer.module, site.op) for site in left_out(etscope.Inspector.open(tmp_path))] == []


def test_the_partitioners_own_reason_is_recorded(tmp_path):
    from executorch.devtools import parse_etrecord

    model = Each({name: CASES[name][0] for name in ("padding", "softmax", "squeeze")})
    inspector = etscope.profile(model, IMAGE, runtime="executorch", runs=1, folder=tmp_path / "real")
    reasons = inspector.delegation().set_index("op")["reason"]
    assert reasons["avg_pool2d"] == "zero-padding in the averaging calculation is not supported"
    assert reasons["_softmax"].startswith("dim must be the last dim")
    assert reasons["squeeze_copy"] == "it has no rule for squeeze_copy"
    assert parse_etrecord(str(tmp_path / "real/model.etrecord")).edge_dialect_program is not None
    slow = retimed(tmp_path / "real", tmp_path / "slow", seed=0, slower=slowing("avg_pool2d", 100))
    assert "The partitioner's reason: zero-padding" in etscope.Inspector.open(slow).triage()["evidence"][0]


def test_with_no_reason_it_says_so(tmp_path):
    model = nn.Sequential(*(nn.Conv2d(4, 4, 3) for _ in range(3))).eval()
    oracle.capture(tmp_path / "real", model, IMAGE, xnnpack=oracle.leaving_out("1"))
    slow = retimed(tmp_path / "real", tmp_path / "slow", seed=0, slower=slowing("native_call_convolution", 10))
    assert etscope.Inspector.open(slow).triage()["evidence"][0].endswith("The reason is not known.")


@oracle.since_1_6
def test_a_1_d_convolution_may_have_one_dynamic_dim(tmp_path):
    model, inputs = nn.Sequential(nn.Conv1d(4, 4, 3), nn.ReLU()).eval(), (torch.randn(2, 4, 9),)
    shapes = ({0: torch.export.Dim("batch", max=4), 2: torch.export.Dim("time", min=4, max=16)},)
    oracle.capture(tmp_path, model, inputs, xnnpack=True, dynamic_shapes={"forward": shapes})
    reasons = etscope.Inspector.open(tmp_path).delegation().set_index("op")["reason"]
    assert "dynamic dim" in reasons["convolution"]


def test_a_reason_is_that_of_the_release_which_wrote_the_record_or_none(tmp_path):
    oracle.capture(tmp_path, Each({"selu": F.selu, "squeeze": CASES["squeeze"][0]}), IMAGE, xnnpack=True)
    with zipfile.ZipFile(tmp_path / "model.etrecord") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}

    def reasons(minor):
        with zipfile.ZipFile(tmp_path / "model.etrecord", "w") as archive:
            for name, data in members.items():
                archive.writestr(name, re.sub(rb'"minor": \d+', b'"minor": %d' % minor, data))
        table = etscope.Inspector.open(tmp_path).delegation().set_index("op")["reason"]
        return table[["elu", "squeeze_copy"]].fillna("").tolist()

    assert reasons(4) == ["it has no rule for elu", "it has no rule for squeeze_copy"]
    assert "scale" in reasons(6)[0] and reasons(6)[1] == reasons(4)[1]
    assert reasons(3) == reasons(9) == ["", ""]
