"""The reference runtime's traces, against the real one's."""

import itertools

import pytest
import torch
from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc
from torch import nn

from etscope import Inspector, runtime
from etscope.export import lower
from etscope.program.reader import read_program
from tests import oracle
from tests.runtime.programs import replay

pytestmark = pytest.mark.torch


def traced(capture, folder, **options):
    tracer = runtime.Tracer(**options)
    outputs = replay(capture, tracer=tracer)
    tracer.save(folder / "trace.etdp")
    return Inspector.open(folder, pte=capture.folder / "model.pte"), outputs


def event_sequence(folder):
    events = [event.profile_event for block in oracle.decoded_blocks(folder / "trace.etdp") for event in block.events]
    return [(event.name.removesuffix(" (folded)"), event.instruction_id) for event in events if event]


@pytest.mark.parametrize("name", ["loop", "branch", "stateful", "encoder"])
def test_our_trace_has_the_real_ones_events_and_tensors(real, tmp_path, name):
    ours, _ = traced(real(name), tmp_path, tensors="all")
    theirs = Inspector.open(real(name).folder)
    assert event_sequence(tmp_path) == event_sequence(real(name).folder)
    for mine, other in zip(ours.tensors(2)["value"], theirs.tensors(2)["value"], strict=True):
        torch.testing.assert_close(mine.numpy(), other.numpy())


@pytest.fixture(scope="module")
def by_a_fake_clock(tmp_path_factory):
    """One run of a linear layer inside a span. The clock gains a microsecond each time that it is read."""
    inputs = (torch.randn(2, 4),)
    folder = lower(nn.Linear(4, 4), inputs).save(tmp_path_factory.mktemp("fake"))
    tracer = runtime.Tracer(clock=itertools.count(step=1000).__next__, allocations=True)
    method = runtime.load(folder / "model.pte").load_method(tracer=tracer)
    with tracer.span("request"):
        method.execute(inputs)
    tracer.save(folder / "trace.etdp")
    return folder


def test_times_come_from_the_clock_and_folded_work_is_marked(by_a_fake_clock):
    rows = Inspector.open(by_a_fake_clock).table(unit="us").set_index("op")
    assert rows.loc["addmm", "self_time"] == 1
    assert rows.loc["permute_copy", "role"] == "folded"
    assert rows["self_time"].sum() == 3


def test_a_span_covers_the_run_inside_it(by_a_fake_clock):
    spans = Inspector.open(by_a_fake_clock).table("span", unit="us")
    assert spans[["name", "mean_time"]].values.tolist() == [["request", 5]]


def test_a_load_logs_its_arena(by_a_fake_clock):
    load = deserialize_from_etdump_flatcc((by_a_fake_clock / "trace.etdp").read_bytes()).run_data[0]
    planned = read_program(by_a_fake_clock / "model.pte").methods["forward"].arena_sizes[1]
    assert load.allocators[0].name == "arena 1"
    assert load.events[0].allocation_event.allocation_size == planned


def test_outputs_alone_are_captured_even_in_bfloat16(real, tmp_path):
    inspector, outputs = traced(real("bfloat16"), tmp_path, tensors="outputs")
    (result,) = inspector.tensors()["value"]
    assert result.dtype.name == "bfloat16"
    assert torch.equal(torch.tensor(result.numpy()), outputs[0][0].float())


def test_a_filter_narrows_the_capture(real, tmp_path):
    inspector, _ = traced(real("bfloat16"), tmp_path, tensors="all", tensor_filter=lambda _, name: "tanh" in name)
    assert inspector.tensors().query("role == 'output'")["op"].tolist() == ["tanh", "tanh"]
