"""Our exporter's files, on the real runtime and in ExecuTorch's own tools, against eager PyTorch."""

import copy
import random

import pytest
import torch
from executorch.devtools import Inspector as TheirInspector
from executorch.devtools.etrecord import parse_etrecord
from torch import nn
from torch.utils import _pytree as pytree

import etscope
from etscope import ExportError, Inspector, runtime
from etscope.etrecord.record import Record
from etscope.export import lower
from etscope.program.lifetimes import Lifetime, pack
from etscope.program.reader import read_program
from tests import models, oracle
from tests.export.cases import CASES
from tests.models import Function

pytestmark = pytest.mark.torch


def agree_everywhere(folder, model, calls, methods=None):
    """Both runtimes against eager PyTorch, over [(method, inputs)]."""
    with torch.no_grad():
        expected = [pytree.tree_leaves((methods or {"forward": model})[name](*inputs)) for name, inputs in calls]
    program = runtime.load(folder / "model.pte")
    loaded = {name: program.load_method(name) for name in program.method_names}
    torch.testing.assert_close([loaded[name].execute(inputs) for name, inputs in calls], expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(oracle.run(folder, calls), expected, atol=1e-4, rtol=1e-4, check_stride=False)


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
    agree_everywhere(
        lower(model, (torch.ones(5),)).save(tmp_path),
        model,
        [("forward", (sign * torch.rand(5),)) for sign in (1, -1, 1)],
    )
    rows = Inspector.open(tmp_path).table().set_index("op").loc[["exp", "sqrt"]]
    assert (
        rows["calls"].tolist() == [2, 1]
        and (rows["attribution"] == "exact").all()
        and rows["source"].str.contains("models.py").all()
    )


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


def test_methods_share_weights_in_both_files(tmp_path):
    layer, inputs = nn.Linear(256, 256), (torch.randn(1, 256),)
    methods = {"plain": Function(lambda f, x: f(x), layer), "twice": Function(lambda f, x: f(f(x)), layer)}
    folder = lower(methods, dict.fromkeys(methods, inputs)).save(tmp_path)
    agree_everywhere(folder, None, [("twice", inputs), ("plain", inputs)], methods)
    assert max((folder / name).stat().st_size for name in ("model.pte", "model.etrecord")) < 1.2 * layer.weight.nbytes
    record = Record(folder / "model.etrecord")
    assert (
        record.weights(record.graph_name("twice"))["layers.0.weight"].numpy() == layer.weight.detach().numpy()
    ).all()
    assert set(parse_etrecord(str(folder / "model.etrecord")).edge_dialect_program) == set(methods)


def test_what_else_a_record_can_hold(tmp_path):
    model, inputs = models.chain(256, 256)
    extras = {
        "representative_inputs": inputs,
        "reference_outputs": model(*inputs),
        "extra_graphs": {"before": torch.export.export(model, inputs)},
    }
    path = lower(model, inputs, store_weights=False, **extras).save(tmp_path) / "model.etrecord"
    theirs = parse_etrecord(str(path))
    assert path.stat().st_size < 0.2 * model.steps[0].weight.nbytes
    assert torch.equal(theirs._representative_inputs[0], inputs[0]) and torch.equal(
        theirs._reference_outputs["forward"][0][0], model(*inputs)
    )
    assert "aten.linear.default" in [str(node.target) for node in theirs.graph_map["before/forward"].graph.nodes]


def test_a_node_that_cannot_be_recorded_is_a_note(tmp_path):
    x = torch.randn(4)
    lowered = lower(Function(lambda x: x.to(torch.uint32).float().to(torch.float8_e5m2fnuz).float()), (x.abs(),))
    assert "recorded only in part" in lowered.notes[0]
    assert Record(lowered.save(tmp_path) / "model.etrecord").method_graph("forward").nodes


def test_executorchs_inspector_opens_our_trace_and_record(tmp_path):
    ours = etscope.profile(*models.conv_net(), runs=3, folder=tmp_path).table().set_index("module")["self_time"]
    theirs = TheirInspector(str(tmp_path / "trace.etdp"), etrecord=str(tmp_path / "model.etrecord"))
    assert theirs.find_total_for_module("smooth") == pytest.approx(ours["smooth"])


def test_the_plan_reuses_memory(tmp_path):
    model = Function(lambda x: [x := x.sin() for _ in range(20)][-1])
    assert read_program(lower(model, (torch.randn(1000),)).buffer).methods["forward"].arena_sizes == (0, 8000)


def test_packed_tensors_that_are_alive_together_never_overlap():
    generator = random.Random(0)
    for _ in range(50):
        lives = [Lifetime(first := generator.randrange(20), first + generator.randrange(6)) for _ in range(30)]
        sizes = [generator.randrange(200) for _ in lives]
        offsets, total = pack(sizes, lives)
        for moment in range(26):
            spans = sorted(
                (offset, offset + size)
                for offset, size, life in zip(offsets, sizes, lives, strict=True)
                if size and life.first <= moment <= life.last
            )
            assert all(end <= start for (_, end), (start, _) in zip(spans, [*spans[1:], (total, total)], strict=False))
