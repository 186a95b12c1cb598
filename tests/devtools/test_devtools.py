"""The same calls on `etscope.devtools` and on `executorch.devtools`."""

import copy
import io
import subprocess
import sys
from importlib import import_module

import pandas as pd
import pytest
import torch
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

from tests import constructed, models, oracle

pytestmark = pytest.mark.torch


def both(module=""):
    return [import_module(f"{package}.devtools{module}") for package in ("etscope", "executorch")]


def inspectors(folder, **options):
    files = {"etrecord": "model.etrecord", "debug_buffer_path": "debug.bin"}
    paths = {key: str(folder / name) for key, name in files.items() if (folder / name).exists()}
    return [each.Inspector(str(folder / "trace.etdp"), **paths | options) for each in both()]


def is_theirs_right(event):
    """They give Method::execute and loads the data of instruction 0, and XNNPACK's kernels nothing."""
    return "::" not in event.name and not event.is_delegated_op


@pytest.mark.parametrize("name", ["conv", "encoder", "conv_xnnpack", "encoder_int8"])
def test_events_are_equal(real, name):
    ours, theirs = inspectors(real(name).folder)
    assert [(block.name, block.bundled_input_index) for block in ours.event_blocks] == [
        (block.name, block.bundled_input_index) for block in theirs.event_blocks
    ]
    for mine, other in zip(ours.event_blocks, theirs.event_blocks, strict=True):
        torch.testing.assert_close(mine.run_output, other.run_output)
        for a, b in zip(mine.events, other.events, strict=True):
            assert (a.name, a.is_delegated_op, a.delegate_debug_identifier, a.start_time, a.delegate_backend_name) == (
                b.name,
                b.is_delegated_op,
                b.delegate_debug_identifier,
                b.start_time,
                b.delegate_backend_name,
            )
            assert a.perf_data.raw == pytest.approx(b.perf_data.raw, abs=1e-6) and a.perf_data.p90 == pytest.approx(
                b.perf_data.p90, abs=1e-6
            )
            if is_theirs_right(b):
                assert (a.debug_handles, a.op_types, a.stack_traces, a.module_hierarchy) == (
                    b.debug_handles,
                    b.op_types,
                    b.stack_traces,
                    b.module_hierarchy,
                )
                torch.testing.assert_close(a.debug_data, b.debug_data, equal_nan=True)


def test_frames_tsv_and_printing(real):
    ours, theirs = inspectors(real("conv").folder, target_time_scale=both(".inspector")[1].TimeScale.US)
    for options in ({}, {"include_units": False}):
        mine, other = ours.to_dataframe(**options), theirs.to_dataframe(**options)
        assert list(mine.columns) == list(other.columns)
        pd.testing.assert_frame_equal(mine.iloc[:, :10].drop(columns="raw"), other.iloc[:, :10].drop(columns="raw"))
    assert list(ours.event_blocks[1].events[0].asdict()) == list(theirs.event_blocks[1].events[0].asdict())
    tables = []
    for inspector in (ours, theirs):
        inspector.save_data_to_tsv(text := io.StringIO())
        tables.append(pd.read_csv(io.StringIO(text.getvalue()), sep="\t"))
    pd.testing.assert_frame_equal(*tables)
    ours.print_data_tabular(text := io.StringIO())
    assert "native_call_convolution.out" in text.getvalue() and "OPERATOR_CALL" not in text.getvalue()


def test_totals_for_modules(real):
    ours, theirs = inspectors(real("chain").folder)
    for name in ("steps.3", "steps", "L__self__steps.7"):
        assert ours.find_total_for_module(name) == pytest.approx(theirs.find_total_for_module(name)) != 0
    assert theirs.find_total_for_module("steps.1") == pytest.approx(
        sum(ours.find_total_for_module(f"steps.{n}") for n in (1, 10, 11))
    )


def test_captures_that_they_get_wrong(real):
    def ours(name):
        folder = real(name).folder
        return both()[0].Inspector(
            folder / "trace.etdp", etrecord=folder / "model.etrecord", debug_buffer_path=folder / "debug.bin"
        )

    assert [len(event.perf_data.raw) for event in ours("loop").event_blocks[1].events if "sigmoid" in event.name] == [
        12
    ]
    torch.testing.assert_close(ours("channels_last").event_blocks[1].run_output, real("channels_last").outputs[0])
    assert all(len(ours(name).to_dataframe()) for name in ("two_methods", "stateful", "dynamic", "nan"))


def test_metadata_parser_and_time_converter():
    run = constructed.one_delegate_call([constructed.delegated(3, 2000, 9000, b"abc")])
    options = {
        "delegate_metadata_parser": lambda each: {"size": len(each[0])},
        "delegate_time_scale_converter": lambda name, time: time / 7,
    }
    data = constructed.serialized(run, run)
    mine, other = (
        each.Inspector(etdump_data=len(data).to_bytes(4, "little") + data, **options)
        .to_dataframe(include_delegate_debug_data=True)
        .iloc[0]
        for each in both()
    )
    fields = ["event_name", "avg (ms)", "delegate_debug_identifier", "size"]
    assert mine[fields].tolist() == other[fields].tolist() == ["3", pytest.approx(1000), 3, 3]


@pytest.mark.parametrize("xnnpack", [False, True])
def test_numeric_gaps_with_built_in_and_custom_comparators(tmp_path, xnnpack):
    model, inputs = models.chain(8, 8, 4)
    record = oracle.export(tmp_path, {"forward": (model, inputs)}, xnnpack=xnnpack).get_etrecord()
    record.update_representative_inputs(inputs)
    record.save(tmp_path / "model.etrecord")
    model.steps[0].bias.data += 0.1
    oracle.capture(tmp_path, model, inputs, xnnpack=xnnpack, record=False, debug_bytes=1 << 16)
    customs = [
        type("Largest", (each.NumericalComparatorBase,), {"element_compare": lambda _, a, b: float((a - b).max())})()
        for each in both(".inspector.numerical_comparator")
    ]
    for distances in (["MSE"] * 2, ["L1"] * 2, ["snr"] * 2, customs):
        mine, other = (
            each.calculate_numeric_gap(distance) for each, distance in zip(inspectors(tmp_path), distances, strict=True)
        )
        assert list(mine.columns) == list(other.columns)
        assert [gap for (gap,) in mine["gap"]] == pytest.approx([gap for (gap,) in other["gap"]], rel=1e-3)
        for name in ("aot_debug_handle", "aot_ops", "runtime_ops", "runtime_debug_handle"):
            assert mine[name].tolist() == other[name].tolist()


@pytest.mark.parametrize("name", ["conv", "encoder", "conv_int8", "loop"])
def test_the_exported_program_has_the_same_nodes_and_runs(real, name):
    mine, other = (
        each.parse_etrecord(str(real(name).folder / "model.etrecord")).edge_dialect_program for each in both()
    )
    calls = [
        [
            (node.name, node.target, node.meta["debug_handle"])
            for node in each.graph.nodes
            if node.op == "call_function" and "getitem" not in str(node.target)
        ]
        for each in (mine, other)
    ]
    assert calls[0] == calls[1] and mine.graph_signature.parameters == other.graph_signature.parameters
    torch.testing.assert_close(mine.module()(*real(name).calls[0][1]), real(name).model(*real(name).calls[0][1]))


def test_records_bundles_and_delegation_from_executorchs_objects(tmp_path):
    (ours, theirs), (model, inputs) = both(), models.conv_net()
    exported = torch.export.export(model, inputs)
    edge = exir.to_edge(exported)
    before, lowered = copy.deepcopy(edge), edge.to_backend(XnnpackPartitioner())
    mine, other = (each.get_delegation_info(lowered.exported_program().graph_module) for each in both(".backend_debug"))
    assert mine.get_summary() == other.get_summary()
    pd.testing.assert_frame_equal(mine.get_operator_delegation_dataframe(), other.get_operator_delegation_dataframe())

    program, expected = lowered.to_executorch(), model(*inputs).detach()
    bundles = [
        top.BundledProgram(program, [config.MethodTestSuite("forward", [config.MethodTestCase(inputs, (expected,))])])
        for top, config in zip((ours, theirs), both(".bundled_program.config"), strict=True)
    ]
    our_io, their_io = both(".bundled_program.serialize")
    decoded = [
        their_io.deserialize_from_flatbuffer_to_bundled_program(
            side.serialize_from_bundled_program_to_flatbuffer(bundle)
        )
        for side, bundle in ((our_io, bundles[0]), (our_io, bundles[1]), (their_io, bundles[1]))
    ]
    assert decoded[0] == decoded[1] == decoded[2]
    back = our_io.deserialize_from_flatbuffer_to_bundled_program(
        their_io.serialize_from_bundled_program_to_flatbuffer(bundles[1])
    )
    assert back.method_test_suites[0].test_cases[0].inputs[0].val.data == bytes(
        decoded[2].method_test_suites[0].test_cases[0].inputs[0].val.data
    )

    ours.generate_etrecord(tmp_path / "model.etrecord", before, bundles[0], exported, {"extra": exported})
    parsed = theirs.parse_etrecord(str(tmp_path / "model.etrecord"))
    assert torch.equal(parsed._reference_outputs["forward"][0][0], expected) and list(parsed.graph_map) == [
        "extra/forward"
    ]
    (tmp_path / "model.pte").write_bytes(program.buffer)
    oracle.run(tmp_path, [("forward", inputs)], debug_bytes=1 << 20)
    inspector = ours.Inspector(tmp_path / "trace.etdp", etrecord=parsed, debug_buffer_path=tmp_path / "debug.bin")
    torch.testing.assert_close(inspector.get_exported_program("extra/forward").module()(*inputs), expected)
    block = inspector.event_blocks[1]
    assert ours.inspector.compare_results(block.reference_output, block.run_output)["snr"][0] > 100


def test_compare_results_has_their_metrics_without_their_rounding():
    reference, actual = [torch.randn(50) * 3], [torch.randn(50)]
    mine, other = (each.compare_results(reference, actual) for each in both(".inspector"))
    assert mine.keys() == other.keys() and all(mine[name] == pytest.approx(other[name], abs=0.01) for name in other)


def test_the_inspector_command_needs_no_executorch(real, tmp_path):
    script = (
        "import sys, runpy; sys.modules['executorch'] = None; "
        "runpy.run_module('etscope.devtools.inspector.inspector_cli', run_name='__main__')"
    )
    folder = real("conv").folder
    flags = [
        "--etdump_path",
        folder / "trace.etdp",
        "--etrecord_path",
        folder / "model.etrecord",
        "--debug_buffer_path",
        folder / "debug.bin",
        "--target_time_scale",
        "us",
        "--tsv_path",
        tmp_path / "out.tsv",
    ]
    assert (
        "aten.convolution.default"
        in subprocess.run([sys.executable, "-c", script, *flags], capture_output=True, text=True, check=True).stdout
    )
    assert "avg (us)" in pd.read_csv(tmp_path / "out.tsv", sep="\t")
