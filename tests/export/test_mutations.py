"""Custom ops that change their arguments, through both exporters, against eager PyTorch."""

import copy

import pytest
import torch
from torch import nn

import etscope
from etscope import ExportError, Inspector, runtime
from etscope.etrecord.record import Record
from etscope.export import lower
from etscope.program.reader import read_program
from tests import oracle

pytestmark = pytest.mark.torch

LIBRARY = torch.library.Library("tally", "DEF")
LIBRARY.define("add_into(Tensor x, Tensor(a!) total, float rate) -> Tensor")
# As is usual, the out variant is only declared: its kernel would be in C++.
LIBRARY.define("add_into.out(Tensor x, Tensor(a!) total, float rate, *, Tensor(b!) out) -> Tensor(b!)")
LIBRARY.define("add_to_all(Tensor x, Tensor(a!)[] totals, Tensor(b!)? spare) -> ()")


def add_into(x, total, rate):
    return total.add_(x, alpha=rate).sum(0)


def add_to_all(x, totals, spare):
    for factor, total in enumerate(totals, 1):
        total.add_(x, alpha=factor)


LIBRARY.impl("add_into", add_into, "CompositeExplicitAutograd")
LIBRARY.impl("add_to_all", add_to_all, "CompositeExplicitAutograd")
OPS = torch.ops.tally


class Tally(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.register_buffer("total", torch.zeros(2, 4))
        self.register_buffer("pair", torch.zeros(2, 2, 4))

    def forward(self, x):
        return self.step(self, x)


def whole_buffer(self, x):
    return OPS.add_into(x, self.total, 0.5) + self.total


def twice(self, x):
    first = OPS.add_into(x, self.total, 1.0)
    return first + OPS.add_into(x, self.total, 2.0)


def old_contents_too(self, x):
    before = self.total.clone()
    return OPS.add_into(x, self.total, 1.0) * before


def fresh_tensor(self, x):
    scratch = torch.ones(2, 4)  # The same in every run, until the op changes it.
    return OPS.add_into(x, scratch, 1.0) + scratch


def views(self, x):
    OPS.add_to_all(x, [self.pair[0], self.pair[1]], None)
    return self.pair.cumsum(0)


def a_slice(self, x):
    return OPS.add_into(x[:1], self.total[1:], 1.0) + self.total


def no_result(self, x):
    OPS.add_to_all(x, [self.total], None)
    return self.total * 2


def model_of(step):
    torch.manual_seed(0)
    return nn.Sequential(nn.Tanh(), Tally(step)), [(torch.randn(2, 4),) for _ in range(3)]


def check(folder, model, calls):
    method = runtime.load(folder / "model.pte").load_method()
    for inputs in calls:
        torch.testing.assert_close(method.execute(inputs), [model(*inputs)])


def check_capture(inspector):
    rows = inspector.table().query("op in ('add_into', 'add_to_all')")
    assert set(rows["module"]) == {"1"}
    assert rows["source"].str.contains("test_mutations.py").all()
    assert inspector.numerics().attrs["verdict"] == "match"


@pytest.mark.parametrize("step", [whole_buffer, twice, old_contents_too, fresh_tensor, views, a_slice, no_result])
def test_our_exporter(tmp_path, step):
    model, calls = model_of(step)
    inspector = etscope.profile(model, calls[0], runs=2, tensors="all", folder=tmp_path)
    check(tmp_path, model, calls)
    check_capture(inspector)


@pytest.mark.parametrize("step", [whole_buffer, twice, fresh_tensor])
def test_executorchs_exporter(tmp_path, cli, step):
    model, calls = model_of(step)
    oracle.export(tmp_path, {"forward": (copy.deepcopy(model), calls[0])})
    check(tmp_path, model, calls)
    cli("run", tmp_path, "--tensors", "all", "--runs", 2, "-o", tmp_path / "capture")
    check_capture(Inspector.open(tmp_path / "capture"))


@pytest.mark.parametrize("step", [whole_buffer, no_result])
def test_the_older_wrapper(tmp_path, step):
    model, calls = model_of(step)
    with torch._export.config.patch(enable_auto_functionalized_v2_for_export=False):
        inspector = etscope.profile(model, calls[0], runs=2, tensors="all", folder=tmp_path)
    graph = Record(tmp_path / "model.etrecord").method_graph("forward")
    assert [node.target for node in graph.nodes if node.wrapped] == ["higher_order.auto_functionalized"]
    check(tmp_path, model, calls)
    check_capture(inspector)


def test_a_cache_is_not_copied():
    model, calls = model_of(twice)
    method = read_program(lower(model, calls[0]).buffer).methods["forward"]
    assert [call.op for call in method.instructions] == ["tanh", "add_into", "add_into", "add"]


def test_views_that_overlap_are_refused():
    def overlapping(self, x):
        OPS.add_to_all(x[0, :2], [self.total[0, :2], self.total[0, 1:3]], None)
        return self.total + x

    model, calls = model_of(overlapping)
    with pytest.raises(ExportError, match=r"tally::add_to_all at .*test_mutations.py.* overlap"):
        lower(model, calls[0])
