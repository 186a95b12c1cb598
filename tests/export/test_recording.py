"""Our exporter's records, in ExecuTorch's own tools."""

import pytest
import torch
from executorch.devtools import Inspector as TheirInspector
from executorch.devtools.etrecord import parse_etrecord
from torch import nn

import etscope
from etscope.etrecord.record import Record
from etscope.export import lower
from tests import models
from tests.export.agreement import agree_everywhere
from tests.models import Function

pytestmark = pytest.mark.torch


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
    lowered = lower(
        model,
        inputs,
        store_weights=False,
        representative_inputs=inputs,
        reference_outputs=model(*inputs),
        extra_graphs={"before": torch.export.export(model, inputs)},
    )
    path = lowered.save(tmp_path) / "model.etrecord"
    assert path.stat().st_size < 0.2 * model.steps[0].weight.nbytes
    theirs = parse_etrecord(str(path))
    assert torch.equal(theirs._representative_inputs[0], inputs[0])
    assert torch.equal(theirs._reference_outputs["forward"][0][0], model(*inputs))
    assert "aten.linear.default" in [str(node.target) for node in theirs.graph_map["before/forward"].graph.nodes]


def test_a_node_that_cannot_be_recorded_is_a_note(tmp_path):
    x = torch.randn(4)
    lowered = lower(Function(lambda x: x.to(torch.uint32).float().to(torch.float8_e5m2fnuz).float()), (x.abs(),))
    assert "recorded only in part" in lowered.notes[0]
    assert Record(lowered.save(tmp_path) / "model.etrecord").method_graph("forward").nodes


def test_executorchs_inspector_opens_our_trace_and_record(tmp_path):
    ours = (
        etscope.profile(*models.conv_net(), runtime="reference", runs=3, folder=tmp_path)
        .table()
        .set_index("module")["self_time"]
    )
    theirs = TheirInspector(str(tmp_path / "trace.etdp"), etrecord=str(tmp_path / "model.etrecord"))
    assert theirs.find_total_for_module("smooth") == pytest.approx(ours["smooth"])
