"""Real captures, against ExecuTorch's own decoder and the models themselves."""

import inspect
import shutil

import numpy as np
import pytest
import torch

from etscope import Inspector
from tests import captures, models, oracle
from tests.stored import stored

pytestmark = pytest.mark.torch


def decoded_events(folder):
    blocks = oracle.decoded_blocks(folder / "trace.etdp")
    return [each.profile_event for block in blocks for each in block.events if each.profile_event]


def durations(events, name, divisor):
    return [(event.end_time - event.start_time) / divisor for event in events if event.name == name]


def with_each_choice_of_files(folder):
    yield Inspector.open(folder)
    yield Inspector.open(folder / "trace.etdp")
    yield Inspector.open(folder / "trace.etdp", pte=folder / "model.pte")
    if (folder / "model.etrecord").exists():
        yield Inspector.open(folder / "trace.etdp", etrecord=folder / "model.etrecord")


@pytest.mark.parametrize("name", captures.RECIPES)
def test_self_times_add_up_to_the_runtimes_own_total(name):
    events = decoded_events(stored(name))
    totals = durations(events, "Method::execute", 1e6)
    kernel_calls = sum(bool(event.delegate_debug_id_str) for event in events)
    for inspector in with_each_choice_of_files(stored(name)):
        assert inspector.table("run")["total_time"].tolist() == pytest.approx(totals)
        means = inspector.table("method")["total_time"].tolist()
        for by in ("event", "op", "module", "source", "backend"):
            sums = inspector.table(by).groupby("method", sort=False)[["self_time", "share"]].sum()
            assert sums["self_time"].tolist() == pytest.approx(means)
            assert sums["share"].tolist() == pytest.approx([1] * len(means))
        table = inspector.table()
        assert (table["min"] >= 0).all()
        assert table.query("kind == 'kernel'")["calls"].sum() == kernel_calls


def test_an_operators_statistics_are_those_of_its_calls():
    times = durations(decoded_events(stored("loop")), "native_call_sigmoid.out", 1e3)
    row = Inspector.open(stored("loop")).table(unit="us").set_index("op").loc["sigmoid"]
    assert (row["calls"], row["unit"]) == (12, "us")
    assert (row["attribution"], row["module"]) == ("inferred", "")
    assert row["self_time"] == pytest.approx(sum(times) / 3)
    expected = np.percentile(times, [0, 10, 50, 90, 100])
    assert row[["min", "p10", "p50", "p90", "max"]].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("name", ["conv", "encoder"])
def test_every_operator_has_its_module_and_line(real, name):
    table = Inspector.open(real(name).folder).table().query("kind == 'operator'")
    assert set(table["module"]) <= set(dict(real(name).model.named_modules()))
    assert table["source"].str.contains(r"tests/models\.py:\d+$").all()
    assert (table["attribution"] == "exact").all()


def test_the_source_is_the_innermost_line_outside_torch(real):
    lines, first = inspect.getsourcelines(models.Bottleneck.forward)
    squeeze_line = next(number for number, line in enumerate(lines, first) if "squeeze" in line)
    row = Inspector.open(real("conv").folder).table().set_index("module").loc["stages.1.squeeze"]
    assert row["source"].endswith(f"models.py:{squeeze_line}")


def test_captured_shapes_tell_apart_methods_that_look_alike(real, tmp_path):
    twins = real("twins")
    shutil.copy(twins.folder / "model.pte", tmp_path)
    oracle.run(tmp_path, twins.calls, debug_bytes=1 << 16)
    assert Inspector.open(tmp_path).table("run")["method"].tolist() == captures.ORDER


@pytest.mark.parametrize("name", ["dynamic", "stateful", "channels_last", "conv_xnnpack", "two_methods"])
def test_each_run_keeps_its_own_tensors(real, name):
    inspector = Inspector.open(real(name).folder)
    for run, outputs in enumerate(real(name).outputs):
        results = inspector.tensors(run=run).query("role == 'result'")["value"]
        assert torch.equal(torch.tensor(results.iloc[-1].numpy()), outputs[-1])


def test_a_delegates_first_value_is_its_input(real):
    capture = real("conv_xnnpack")
    _, (image,) = capture.calls[0]
    first = Inspector.open(capture.folder).tensors().iloc[0]
    assert np.array_equal(first["value"].numpy(), image)
