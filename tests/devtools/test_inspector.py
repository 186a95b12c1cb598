"""The same calls on etscope's Inspector and on ExecuTorch's."""

import io
import subprocess
import sys

import pandas as pd
import pytest
import torch
from executorch.devtools.inspector import TimeScale

from etscope import UsageError, devtools
from tests import constructed
from tests.devtools.both import both, inspectors

pytestmark = pytest.mark.torch

EVENT_FIELDS = ("name", "is_delegated_op", "delegate_debug_identifier", "start_time", "delegate_backend_name")
GRAPH_FIELDS = ("debug_handles", "op_types", "stack_traces", "module_hierarchy")


def is_theirs_right(event):
    """They give Method::execute and loads the data of instruction 0, and XNNPACK's kernels nothing."""
    return "::" not in event.name and not event.is_delegated_op


def assert_same_event(mine, other):
    for name in EVENT_FIELDS:
        assert getattr(mine, name) == getattr(other, name)
    assert mine.perf_data.raw == pytest.approx(other.perf_data.raw, abs=1e-6)
    assert mine.perf_data.p90 == pytest.approx(other.perf_data.p90, abs=1e-6)
    if is_theirs_right(other):
        for name in GRAPH_FIELDS:
            assert getattr(mine, name) == getattr(other, name)
        torch.testing.assert_close(mine.debug_data, other.debug_data, equal_nan=True)


@pytest.mark.parametrize("name", ["conv", "encoder", "conv_xnnpack", "encoder_int8"])
def test_events_are_equal(real, name):
    ours, theirs = inspectors(real(name).folder)
    for mine, other in zip(ours.event_blocks, theirs.event_blocks, strict=True):
        assert mine.name == other.name
        assert mine.bundled_input_index == other.bundled_input_index
        torch.testing.assert_close(mine.run_output, other.run_output)
        for pair in zip(mine.events, other.events, strict=True):
            assert_same_event(*pair)


@pytest.fixture(scope="module")
def in_microseconds(real):
    return inspectors(real("conv").folder, target_time_scale=TimeScale.US)


@pytest.mark.parametrize("options", [{}, {"include_units": False}])
def test_frames_are_equal(in_microseconds, options):
    mine, other = (inspector.to_dataframe(**options) for inspector in in_microseconds)
    assert list(mine.columns) == list(other.columns)
    names_and_times = other.columns[:10].drop("raw")
    pd.testing.assert_frame_equal(mine[names_and_times], other[names_and_times])


def test_an_events_dict_has_their_keys(in_microseconds):
    mine, other = (inspector.event_blocks[1].events[0].asdict() for inspector in in_microseconds)
    assert list(mine) == list(other)


def test_tsv_files_are_equal(in_microseconds):
    tables = []
    for inspector in in_microseconds:
        text = io.StringIO()
        inspector.save_data_to_tsv(text)
        tables.append(pd.read_csv(io.StringIO(text.getvalue()), sep="\t"))
    pd.testing.assert_frame_equal(*tables)


def test_printing_leaves_out_the_wrappers(in_microseconds):
    ours, _ = in_microseconds
    text = io.StringIO()
    ours.print_data_tabular(text)
    assert "native_call_convolution.out" in text.getvalue()
    assert "OPERATOR_CALL" not in text.getvalue()


def test_totals_for_modules(real):
    ours, theirs = inspectors(real("chain").folder)
    for name in ("steps.3", "steps", "L__self__steps.7"):
        assert ours.find_total_for_module(name) == pytest.approx(theirs.find_total_for_module(name)) != 0
    starting_with_1 = sum(ours.find_total_for_module(f"steps.{number}") for number in (1, 10, 11))
    assert theirs.find_total_for_module("steps.1") == pytest.approx(starting_with_1)


def open_ours(capture):
    folder = capture.folder
    return devtools.Inspector(
        folder / "trace.etdp", etrecord=folder / "model.etrecord", debug_buffer_path=folder / "debug.bin"
    )


def test_every_call_in_a_loop_is_kept(real):
    (sigmoid,) = (event for event in open_ours(real("loop")).event_blocks[1].events if "sigmoid" in event.name)
    assert len(sigmoid.perf_data.raw) == 3 * 4  # Runs, and rows in each.


def test_channels_last_outputs_are_not_scrambled(real):
    capture = real("channels_last")
    torch.testing.assert_close(open_ours(capture).event_blocks[1].run_output, capture.outputs[0])


@pytest.mark.parametrize("name", ["two_methods", "stateful", "dynamic", "nan"])
def test_captures_that_they_cannot_open(real, name):
    assert len(open_ours(real(name)).to_dataframe()) > 0


def test_metadata_parser_and_time_converter():
    run = constructed.one_delegate_call([constructed.delegated(3, 2000, 9000, b"abc")])
    data = constructed.serialized(run, run)
    for side in both():
        inspector = side.Inspector(
            etdump_data=len(data).to_bytes(4, "little") + data,
            delegate_metadata_parser=lambda each: {"size": len(each[0])},
            delegate_time_scale_converter=lambda name, time: time / 7,
        )
        row = inspector.to_dataframe(include_delegate_debug_data=True).iloc[0]
        fields = ["event_name", "avg (ms)", "delegate_debug_identifier", "size"]
        assert row[fields].tolist() == ["3", pytest.approx(1000), 3, 3]


def test_compare_results_has_their_metrics_without_their_rounding():
    reference = [torch.randn(50) * 3]
    actual = [torch.randn(50)]
    mine, other = (side.compare_results(reference, actual) for side in both(".inspector"))
    assert mine.keys() == other.keys()
    for name in other:
        assert mine[name] == pytest.approx(other[name], abs=0.01)


def test_the_inspector_command_needs_no_executorch(real, tmp_path):
    script = (
        "import sys, runpy; sys.modules['executorch'] = None; "
        "runpy.run_module('etscope.devtools.inspector.inspector_cli', run_name='__main__')"
    )
    folder = real("conv").folder
    flags = [
        f"--etdump_path={folder / 'trace.etdp'}",
        f"--etrecord_path={folder / 'model.etrecord'}",
        f"--debug_buffer_path={folder / 'debug.bin'}",
        "--target_time_scale=us",
        f"--tsv_path={tmp_path / 'out.tsv'}",
    ]
    done = subprocess.run([sys.executable, "-c", script, *flags], capture_output=True, text=True, check=True)
    assert "aten.convolution.default" in done.stdout
    assert "avg (us)" in pd.read_csv(tmp_path / "out.tsv", sep="\t")


def test_a_time_scale_that_does_not_exist_is_refused():
    with pytest.raises(UsageError, match="minutes is not a time scale"):
        devtools.Inspector(etdump_data=b"", target_time_scale="minutes")
