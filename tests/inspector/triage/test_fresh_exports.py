"""Triage of models that are exported for the test. Times are chosen, or come from a fake clock."""

import itertools

import pytest
import torch
from torch import nn

from etscope import Inspector, runtime
from etscope.export import lower
from tests import models, oracle
from tests.retiming import retimed, slowing

pytestmark = pytest.mark.torch


def users_op(name, function):
    op = torch.library.custom_op(f"mylib::{name}", function, mutates_args=(), schema="(Tensor x, Tensor w) -> Tensor")
    op.register_fake(lambda x, w: torch.empty_like(x))
    return op


# Each has a name like one of ATen's: a random op's, a copy's and a matrix product's.
normalize = users_op("normalize", lambda x, w: x / w.norm())
my_copy = users_op("my_copy", lambda x, w: x + w[0])
linear = users_op("linear", lambda x, w: x @ w)


def triage_here(tmp_path, model, inputs, *, slower=None, **lowering):
    """Run on the reference runtime, with a clock that advances equally each time that it is read."""
    folder = lower(model, inputs, **lowering).save(tmp_path / "run")
    tracer = runtime.Tracer(clock=itertools.count(1000, 1000).__next__)
    method = runtime.load(folder / "model.pte").load_method(tracer=tracer)
    for _ in range(5):
        method.execute(inputs)
    tracer.save(folder / "trace.etdp")
    if slower:
        folder = retimed(folder, tmp_path / "retimed", seed=0, slower=slower)
    return Inspector.open(folder).triage()


def rows_of(table, finding):
    return table[table["finding"] == finding]


def test_a_large_op_kept_out_of_the_delegate_is_the_first_finding(cli, tmp_path):
    model = nn.Sequential(*(nn.Conv2d(16, 16, 3) for _ in range(3))).eval()
    oracle.capture(tmp_path / "real", model, (torch.randn(1, 16, 10, 10),), xnnpack=oracle.leaving_out("1"))
    folder = retimed(tmp_path / "real", tmp_path / "capture", seed=0, slower=slowing("native_call_convolution", 10))
    result = cli("triage", folder, "--format", "json").json
    assert result["rows"][0]["finding"] == "fallback"
    assert result["rows"][0]["module"] == "1"
    counts = next(row for row in result["delegation"] if row["op"] == "convolution")
    assert (counts["delegated"], counts["undelegated"]) == (2, 1)
    assert counts["undelegated_time"] > counts["delegated_time"]
    assert cli("triage", folder).out.startswith("1. fallback")


def test_the_partitioners_reason_is_given(tmp_path):
    options = {"fused": {"skip": "tanh"}}
    table = triage_here(tmp_path, *models.chain(8, 8, 8), backends=["fused"], backend_options=options)
    assert "fused: the `skip` option names it" in rows_of(table, "fallback")["evidence"].iloc[0]


def test_float_kernels_in_a_quantized_model(tmp_path):
    model, inputs = models.chain(64, 64, 64)
    model.steps[0] = oracle.quantize(model.steps[0], inputs)
    oracle.capture(tmp_path / "real", model, inputs, xnnpack=True)
    table = Inspector.open(retimed(tmp_path / "real", tmp_path / "even", seed=0)).triage()
    assert rows_of(table, "float kernels")["module"].tolist() == ["steps.1"]


@pytest.mark.parametrize(
    "atens, users, finding",
    [(torch.mm, linear, "nothing is delegated"), (lambda x, w: torch.cat([x, w]), my_copy, "layout and copies")],
)
def test_a_users_op_is_not_of_the_kind_that_its_name_suggests(tmp_path, atens, users, finding):
    inputs = torch.randn(4, 4), torch.randn(4, 4)
    slower = slowing("native_call", 100)
    assert triage_here(tmp_path / "aten", models.Function(atens), inputs, slower=slower)["finding"].tolist() == [
        finding
    ]
    assert triage_here(tmp_path / "user", models.Function(users), inputs, slower=slower).empty


def test_a_users_normalize_is_not_random(tmp_path):
    """So on weights alone, it is constant work."""
    model = models.Function(lambda layer, x: x + normalize(layer.weight, layer.weight), nn.Linear(4, 4))
    table = triage_here(tmp_path, model, (torch.randn(4, 4),), slower=slowing("normalize", 100))
    assert rows_of(table, "constant work")["op"].tolist() == ["normalize"]


def test_a_users_op_is_named_in_full_in_advice(tmp_path):
    model = models.Function(lambda layer, x: linear(layer(x), x), nn.Linear(4, 4))
    table = triage_here(tmp_path, model, (torch.randn(4, 4),), backends=["fused"], slower=slowing("native_call", 100))
    assert rows_of(table, "fallback")["advice"].iloc[0].startswith("Replace mylib::linear with")
