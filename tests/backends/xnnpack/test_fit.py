"""Records beside XNNPACK programs that have the same inputs, outputs and instructions."""

import copy
import functools
import itertools

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.devtools import generate_etrecord
from executorch.exir import to_edge, to_edge_transform_and_lower
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from torch import nn

from etscope import Inspector, MismatchError
from tests import models, oracle

pytestmark = pytest.mark.torch


def mlp(*middle, width=8, bias=True):
    layers = [nn.Linear(4, width, bias=bias), *(middle or [nn.ReLU()]), nn.Linear(width, 2)]
    return nn.Sequential(*layers).eval(), (torch.randn(3, 4),)


def cnn(*middle, **window):
    layers = [nn.Conv2d(2, 4, 3, **window), *middle, nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers).eval(), (torch.randn(1, 2, 8, 8),)


def residual(function):
    return models.Function(function, nn.Linear(4, 4), nn.Linear(4, 4)), (torch.randn(3, 4),)


def quantized(**options):
    model, inputs = mlp()
    return oracle.quantize(model, inputs, **options), inputs


SIMILAR = {
    "mlp": mlp,
    "wider": lambda: mlp(width=16),
    "unbiased": lambda: mlp(bias=False),
    "relu6": lambda: mlp(nn.ReLU6()),
    "sigmoid": lambda: mlp(nn.Sigmoid()),
    "silu": lambda: mlp(nn.SiLU()),
    "static": quantized,
    "per_tensor": lambda: quantized(per_channel=False),
    "dynamic": lambda: quantized(dynamic=True),
    "int4": lambda: quantized(dynamic=True, weight_qmin=-8, weight_qmax=7),
    "cnn": cnn,
    "strided": lambda: cnn(stride=2),
    "padded": lambda: cnn(padding=1),
    "activated": lambda: cnn(nn.ReLU()),
    "short_skip": lambda: residual(lambda a, b, x: b(y := a(x)) + y),
    "long_skip": lambda: residual(lambda a, b, x: b(a(x)) + x),
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def export(name):
        folder = tmp_path_factory.mktemp(name)
        oracle.export(folder, {"forward": SIMILAR[name]()}, xnnpack=True)
        return folder

    return export


def refusal(program, record):
    try:
        Inspector.open(program / "model.pte", etrecord=record / "model.etrecord")
    except MismatchError as error:
        return error.cause
    return None


def test_each_record_fits_its_own_program_and_no_other(exported):
    pairs = itertools.product(SIMILAR, repeat=2)
    accepted = {(program, record) for program, record in pairs if not refusal(exported(program), exported(record))}
    assert accepted == {(name, name) for name in SIMILAR}


@pytest.mark.parametrize(
    "program, record, cause",
    [
        ("mlp", "wider", "has a weight of shape [8, 4], but the record's linear (module 0) has one of shape [16, 4]"),
        ("mlp", "relu6", "is clamped to [0, inf], but the record's linear (module 0) has hardtanh"),
        ("sigmoid", "mlp", "has Sigmoid where the record has relu (module 1)"),
        ("dynamic", "int4", "has int8 weights with a scale per channel, but the record's linear (module 0) has int4"),
        ("cnn", "strided", "the record's convolution (module 0) makes a float32[1,4,3,3]"),
        ("long_skip", "short_skip", "does not take the result of linear (module layers.0)"),
    ],
)
def test_the_message_says_what_differs(exported, program, record, cause):
    assert cause in refusal(exported(program), exported(record))


def test_another_setting_is_left_to_numerics(tmp_path):
    model, inputs = mlp(nn.LeakyReLU(0.2))
    oracle.export(tmp_path, {"forward": (model, inputs)}, xnnpack=True)
    model[1].negative_slope = 0.1
    oracle.export(tmp_path, {"forward": (model, inputs)}, xnnpack=True, record=False)
    facts = Inspector.open(tmp_path).numerics().attrs
    assert (facts["first_divergence"]["module"], facts["cause"]) == ("1", "export")


@pytest.mark.parametrize("name", ["mlp", "static"])
def test_other_values_are_left_to_numerics(exported, tmp_path, name):
    original = exported(name)
    torch.manual_seed(1)
    oracle.export(tmp_path, {"forward": SIMILAR[name]()}, xnnpack=True)
    assert (tmp_path / "model.pte").read_bytes() != (original / "model.pte").read_bytes()
    assert refusal(original, tmp_path) is None


REWRITTEN = {
    "activations in a row": lambda: cnn(nn.ReLU(), nn.Dropout(), nn.Hardtanh(-0.1, 0.3)),
    "norms": lambda: mlp(nn.BatchNorm1d(8), nn.ReLU(), nn.BatchNorm1d(8), nn.ReLU(), bias=False),
    "one dimension": lambda: (
        nn.Sequential(nn.Conv1d(2, 4, 3, stride=2, padding=1), nn.ConvTranspose1d(4, 2, 2), nn.MaxPool1d(2)),
        (torch.randn(1, 2, 8),),
    ),
    "one handle for many nodes": lambda: (nn.RNN(4, 6, num_layers=2, nonlinearity="relu"), (torch.randn(6, 1, 4),)),
}


@pytest.mark.parametrize("name", REWRITTEN)
def test_the_compilers_rewrites_are_no_difference(tmp_path, name):
    oracle.export(tmp_path, {"forward": REWRITTEN[name]()}, xnnpack=True)
    assert refusal(tmp_path, tmp_path) is None


class ExpandTanh(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        if op != ops.edge.aten.tanh.default:
            return super().call_operator(op, args, kwargs, meta)
        half = super().call_operator(ops.edge.aten.sigmoid.default, args, {}, meta)
        return super().call_operator(ops.edge.aten.add.Tensor, (half, half), {}, meta)


@pytest.mark.parametrize("recorded", ["with its passes", "before a pass", "apart", "after delegation"])
def test_a_record_may_be_taken_at_any_stage(tmp_path, recorded):
    graph = torch.export.export(*mlp(nn.Tanh(), nn.Hardswish()))
    record = tmp_path / "model.etrecord"
    partitioners = [XnnpackPartitioner()]
    if recorded == "with its passes":
        edge = to_edge_transform_and_lower(graph, [ExpandTanh()], partitioners, generate_etrecord=True)
        program = edge.to_executorch()
        program.get_etrecord().save(record)
    elif recorded == "before a pass":
        program = to_edge(graph, generate_etrecord=True).transform([ExpandTanh()]).to_backend(*partitioners)
        program = program.to_executorch()
        program.get_etrecord().save(record)
    else:
        edge = to_edge_transform_and_lower(copy.deepcopy(graph), partitioner=partitioners)
        kept = to_edge(graph) if recorded == "apart" else copy.deepcopy(edge)
        program = edge.to_executorch()
        generate_etrecord(record, kept, program)
    (tmp_path / "model.pte").write_bytes(program.buffer)
    assert refusal(tmp_path, tmp_path) is None


def test_an_op_that_is_made_in_place_after_the_record(tmp_path):
    model = models.Memory().requires_grad_(False)
    oracle.export(tmp_path, {"forward": (model, (torch.ones(1, 6), torch.tensor([1])))}, run_reinplace_pass=True)
    assert b"aten::index_put_" in (tmp_path / "model.pte").read_bytes()
    assert refusal(tmp_path, tmp_path) is None
