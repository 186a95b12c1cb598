"""The `fused` backend, against eager PyTorch."""

import pytest
import torch
from torch import nn

import etscope
from etscope import ExecutionError, Inspector, runtime
from etscope.export import lower
from tests import models
from tests.backends.lowering import loaded
from tests.export.cases import CASES

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("name, fuser", [*((name, "fold") for name in CASES), ("conv", "none"), ("encoder", "none")])
def test_fused_matches_eager_before_and_after_specialising(name, fuser):
    model, inputs = CASES[name]()
    method = loaded(model, inputs, ["fused"], {"fused": {"fuser": fuser}}, fused={"executor": "profiling"})
    for _ in range(4):
        torch.testing.assert_close(
            method.execute(inputs),
            torch.utils._pytree.tree_leaves(model(*inputs)),
            atol=1e-4,
            rtol=1e-4,
            check_stride=False,
        )


def test_fold_merges_batch_norm_and_activations():
    table = etscope.profile(*models.conv_net(), backends=["fused"], runs=1).table().query("kind == 'kernel'")
    fused = table.dropna(subset="fused").set_index("module")["fused"]
    assert fused["stages.0.squeeze"] == "relu"
    assert fused["stages.0.spread"] == "_native_batch_norm_legit_no_training"
    assert fused["stages.0"] == "relu"


@pytest.mark.parametrize(
    "activation",
    [
        nn.ReLU(),
        nn.Sigmoid(),
        nn.Tanh(),
        nn.Hardtanh(-0.2, 0.3),
        nn.GELU(),
        nn.GELU("tanh"),
        nn.LeakyReLU(0.3),
        models.Function(lambda x: x.clamp(max=0.1)),
    ],
    ids=str,
)
def test_each_activation_fuses_with_its_arguments(activation):
    model = nn.Sequential(nn.Linear(8, 8), activation)
    inputs = (torch.randn(4, 8),)
    inspector = etscope.profile(model, inputs, backends=["fused"], runs=1, tensors="outputs")
    assert inspector.table()["fused"].count() == 1
    torch.testing.assert_close(torch.tensor(inspector.tensors()["value"].item().numpy()), model(*inputs))


def test_specialisation_and_fallback_are_in_the_trace(tmp_path):
    model, tracer = models.Chain([8, 8, 4]), runtime.Tracer()
    method = loaded(
        model,
        (torch.randn(3, 8),),
        ["fused"],
        tracer=tracer,
        dynamic_shapes=({0: torch.export.Dim("n", max=9)},),
        fused={"executor": "profiling"},
    )
    for rows in (5, 3, 3, 3, 7, 3):
        x = torch.randn(rows, 8)
        torch.testing.assert_close(method.execute([x]), [model(x)])
    tracer.save(tmp_path / "trace.etdp")
    calls = Inspector.open(tmp_path).table().set_index("name")["calls"]
    assert calls[["specialize", "guard", "fallback"]].tolist() == [1, 2, 1]


def test_inductor_compiles_only_if_allowed_and_able(monkeypatch):
    model, inputs = models.Function(lambda x, y: ((x * y).sin() + 1).relu().sum(0)), (torch.randn(8, 8), torch.randn(8))
    program = runtime.load(
        lower(model, inputs, backends=["fused"], backend_options={"fused": {"fuser": "inductor"}}).buffer
    )
    with pytest.raises(ExecutionError, match="allow_compile"):
        program.load_method()
    allowed = {"fused": {"allow_compile": True}}
    torch.testing.assert_close(program.load_method(backend_options=allowed).execute(inputs), [model(*inputs)])
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(ExecutionError, match=r"needs a C\+\+ compiler"):
        program.load_method(backend_options=allowed)
