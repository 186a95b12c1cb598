"""`fix` with real exports and ExecuTorch's real outputs. Its times are chosen, so that no test needs the clock."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import etscope
from etscope.inspector.attribution.failures import layers_of
from etscope.inspector.regression.result import Comparison, LayerRow, MethodRow, Verdict
from etscope.lowering import rewrites
from etscope.lowering.rewrites import powers
from etscope.program.model import KernelCall
from tests import models, oracle

pytestmark = pytest.mark.torch


def chosen_times(cost):
    """In place of a comparison: each kernel takes `cost(op)`, and each layer in a delegate call `cost("delegated")`."""

    def times(profile):
        model, by_module = profile.models["forward"], Counter()
        for number, call in enumerate(model.method.instructions):
            op = call.operator.name if isinstance(call, KernelCall) else "delegated"
            by_module.update(dict.fromkeys((layer.module for layer in layers_of(model, number)), cost(op)))
        return by_module

    def compare(programs, target, plan):
        base, new = map(times, programs)
        ratio = new.total() / base.total()
        verdict = Verdict.IMPROVEMENT if ratio < 0.95 else Verdict.REGRESSION if ratio > 1.05 else Verdict.UNCHANGED
        common = {"method": "forward", "unit": "ms", "clock": "host", "verdict": verdict}
        layer = {"instruction": None, "name": "", "op": None, "source": None}
        rows = [
            LayerRow(module=each, base_time=base[each], new_time=new[each], **common, **layer) for each in base | new
        ]
        total = MethodRow(base_time=base.total(), new_time=new.total(), ratio=ratio, **common)
        return Comparison(rows=rows, methods=[total], verdict=verdict, checks=[], passed=True)

    return compare


@pytest.fixture
def costs(monkeypatch):
    chosen = {}
    monkeypatch.setattr("etscope.experiments.fix.session.run_comparison", chosen_times(lambda op: chosen.get(op, 1)))
    return chosen


def two_slow_layers():
    torch.manual_seed(0)
    cube, attend = models.Function(lambda x: x**3), models.Function(lambda x: F.scaled_dot_product_attention(x, x, x))
    return nn.Sequential(nn.Linear(4, 4), cube, attend), (torch.randn(1, 2, 5, 4),)


def kept(table):
    return dict(zip(table["rewrite"], table["kept"], strict=True))


def test_a_rewrite_that_slows_its_layers_is_dropped_and_the_code_gives_the_same_program(costs, tmp_path):
    costs.update(where=500, pow=1, delegated=20)
    model, inputs = two_slow_layers()
    table = etscope.fix(model, inputs, folder=tmp_path / "fixed")
    assert kept(table) == {"attention": True, "powers": False}
    assert table["layers"].tolist() == ["2", "1"]
    assert (table.attrs["verdict"], table.attrs["lowerings"]) == ("faster", 3) and table.attrs["speedup"] > 5
    names = {"etscope": etscope, "exported": torch.export.export(model, inputs)}
    exec(table.attrs["code"], names)
    etscope.profile(names["exported"], runs=1, folder=tmp_path / "own")
    assert (tmp_path / "own/model.pte").read_bytes() == (tmp_path / "fixed/model.pte").read_bytes()
    ((output,),) = oracle.run(tmp_path / "fixed", [("forward", inputs)], trace=None)
    torch.testing.assert_close(output, model(*inputs))


def test_with_nothing_to_gain_the_original_is_kept(costs, tmp_path):
    costs.update(pow=1, delegated=20)
    model, inputs = two_slow_layers()
    table = etscope.fix(model[:2], inputs, folder=tmp_path)
    assert (table.attrs["verdict"], table.attrs["speedup"], kept(table)) == ("nothing to gain", 1, {"powers": False})
    assert b"aten::pow" in (tmp_path / "model.pte").read_bytes()
    assert etscope.fix(model[:1], inputs).attrs["lowerings"] == 1


def spoil_powers(monkeypatch, replacement):
    spoiled = [replace(each, replace=replacement) if each.name == "powers" else each for each in rewrites.REWRITES]
    monkeypatch.setattr(rewrites, "REWRITES", spoiled)


def test_a_rewrite_that_is_wrong_only_at_another_size_is_never_kept(costs, monkeypatch, tmp_path):
    def right_for_five_rows(editor, node):
        x, aten = node.args[0], torch.ops.aten
        fifth = editor.call(aten.mul.Tensor, editor.call(aten.pow.Tensor_Scalar, x, 3), 0.2)
        return editor.call(
            aten.mul.Tensor, fifth, editor.call(aten.sum.dim_IntList, editor.call(aten.ones_like.default, x), [2], True)
        )

    costs.update(where=500)
    spoil_powers(monkeypatch, right_for_five_rows)
    (model, inputs), rows = two_slow_layers(), ({2: torch.export.Dim("rows", min=2, max=9)},)
    table = etscope.fix(model, inputs, dynamic_shapes=rows)
    assert table.attrs["verdict"] == "faster" and kept(table)["attention"] and not kept(table)["powers"]
    table = etscope.fix(model[:2], inputs, dynamic_shapes=rows, folder=tmp_path)
    assert table.attrs["verdict"] == "failed" and b"ones_like" not in (tmp_path / "model.pte").read_bytes()


def test_a_rewrite_that_is_wrong_only_at_a_later_position_is_never_kept(costs, monkeypatch):
    class Cache(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("slots", torch.zeros(8))

        def forward(self, x, position):
            self.slots[position] = x
            return self.slots.cumsum(0) ** 3

    costs.update(pow=500)
    inputs = torch.ones(1), torch.tensor([0])
    assert etscope.fix(Cache(), inputs).attrs["verdict"] == "faster"
    spoil_powers(monkeypatch, lambda editor, node: editor.call(torch.ops.aten.abs.default, node.args[0]))
    assert etscope.fix(Cache(), inputs).attrs["verdict"] == "failed"


def test_a_program_that_is_wrong_already_is_not_handed_back(cli, tmp_path):
    result = cli("fix", f"{__name__}:wrong", "-o", tmp_path / "fixed", "--format", "json", status=1).json
    assert result["verdict"] == "failed" and not (tmp_path / "fixed").exists()


def wrong():
    return models.Function(lambda x: x**3 * (2 if torch.compiler.is_exporting() else 3)), (torch.randn(4),)


def test_it_times_with_real_pairs_and_keeps_only_what_they_prove(tmp_path):
    result = etscope.fix(f"{__name__}:two_slow_layers", folder=tmp_path, time_limit=0.1).attrs
    has_gained = result["verdict"] == "faster"
    assert (b"aten::where" not in (tmp_path / "model.pte").read_bytes()) == has_gained == (result["speedup"] > 1)
    assert result["base_time"] / result["new_time"] == pytest.approx(result["speedup"])


def test_an_error_that_int8_would_hide_is_never_kept(costs, monkeypatch):
    costs.update(pow=500)
    model, inputs = two_slow_layers()
    quantized = oracle.quantize(nn.Sequential(*model[:2], nn.Linear(4, 4)), inputs, dynamic=True)
    assert etscope.fix(quantized, inputs).attrs["verdict"] == "faster"

    def slightly_off(editor, node):
        return editor.call(torch.ops.aten.mul.Tensor, powers.REWRITE.replace(editor, node), 1.01)

    spoil_powers(monkeypatch, slightly_off)
    assert etscope.fix(quantized, inputs).attrs["verdict"] == "failed"
