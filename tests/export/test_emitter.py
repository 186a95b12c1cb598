"""Our exporter's programs, on both runtimes, against eager PyTorch."""

import copy

import pytest
import torch
from executorch.devtools.etrecord import parse_etrecord
from torch import nn

import etscope
from etscope import ExportError, Inspector, runtime
from etscope.export import lower
from etscope.program.reader import read_program
from tests import models
from tests.export.agreement import agree_everywhere
from tests.export.cases import CASES
from tests.models import Function

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("name", CASES)
def test_both_runtimes_run_our_programs(tmp_path, name):
    model, inputs = CASES[name]()
    agree_everywhere(lower(model, inputs).save(tmp_path), model, [("forward", inputs)] * 2)
    assert Inspector.open(tmp_path).table().query("kind == 'operator'")["module"].notna().all()
    assert parse_etrecord(str(tmp_path / "model.etrecord")).edge_dialect_program.graph.nodes


def test_a_cache_keeps_its_state_and_its_first_contents(tmp_path):
    model = models.Memory().requires_grad_(False)
    model.slots.normal_()
    calls = [("forward", (torch.randn(1, 6), torch.tensor([slot]))) for slot in (0, 3, 0)]
    agree_everywhere(lower(model, calls[0][1]).save(tmp_path), copy.deepcopy(model), calls)


def test_bounded_dynamic_shapes(tmp_path):
    model = Function(
        lambda layer, x: (layer(x).reshape(x.shape[0] * 2, -1) * x.shape[0]).softmax(0)[1:], nn.Linear(4, 6)
    )
    shapes = (({0: torch.export.Dim("n", min=2, max=9)},),)
    folder = lower(model, (torch.randn(3, 4),), dynamic_shapes=shapes).save(tmp_path)
    agree_everywhere(folder, model, [("forward", (torch.randn(n, 4),)) for n in (3, 9, 2)])
    assert parse_etrecord(str(tmp_path / "model.etrecord")).edge_dialect_program.range_constraints
    with pytest.raises(ExportError, match="no upper bound"):
        lower(model, (torch.randn(3, 4),), dynamic_shapes=(({0: torch.export.Dim("n", min=2)},),))


def test_cond_runs_and_its_branches_have_source_lines(tmp_path):
    model = models.Either()
    calls = [("forward", (sign * torch.rand(5),)) for sign in (1, -1, 1)]
    agree_everywhere(lower(model, (torch.ones(5),)).save(tmp_path), model, calls)
    rows = Inspector.open(tmp_path).table().set_index("op").loc[["exp", "sqrt"]]
    assert rows["calls"].tolist() == [2, 1]
    assert set(rows["attribution"]) == {"exact"}
    assert rows["source"].str.contains("models.py").all()


def test_nested_and_keyword_inputs():
    class Nested(nn.Module):
        def forward(self, pair, *, scale, times):
            return {"sum": (pair["a"] + pair["b"][0]) * scale * times}

    a, b, scale = torch.randn(3, 4)
    method = runtime.load(
        lower(Nested(), ({"a": a, "b": [b]},), kwargs={"scale": scale, "times": 3}).buffer
    ).load_method()
    torch.testing.assert_close(method.execute([{"a": a, "b": [b]}, scale, 3]), [(a + b) * scale * 3])
    with pytest.raises(etscope.UsageError, match="must be 3"):
        method.execute([a, b, scale, 4])


def test_the_plan_reuses_memory(tmp_path):
    model = Function(lambda x: [x := x.sin() for _ in range(20)][-1])
    assert read_program(lower(model, (torch.randn(1000),)).buffer).methods["forward"].arena_sizes == (0, 8000)


def test_as_strided_at_another_offset_is_no_alias():
    model = Function(lambda x: (x * 2)[1:4].as_strided((3,), (1,), 2) + 1)
    with pytest.raises(ExportError, match="as_strided"):
        lower(model, (torch.arange(6.0),))


def test_a_power_of_a_size_is_a_size():
    class Outer(nn.Module):
        def forward(self, x):
            return (x[:, None] * x).reshape(x.shape[0] ** 2) + 1

    lowered = lower(Outer(), (torch.ones(6),), dynamic_shapes=({0: torch.export.Dim("n", min=2, max=8)},))
    x = torch.arange(3.0)
    torch.testing.assert_close(runtime.load(lowered.buffer).load_method().execute([x]), [Outer()(x)])
