"""Records, beside ExecuTorch's."""

import pytest
import torch

import etscope
from etscope import devtools
from etscope.export import lower
from tests import models, oracle
from tests.devtools import exported
from tests.devtools.both import both

pytestmark = pytest.mark.torch


def calls_in(program):
    calls = [node for node in program.graph.nodes if node.op == "call_function" and "getitem" not in str(node.target)]
    return [(node.name, node.target, node.meta["debug_handle"]) for node in calls]


@pytest.mark.parametrize("name", ["conv", "encoder", "conv_int8", "loop"])
def test_the_exported_program_has_the_same_nodes_and_runs(real, name):
    path = str(real(name).folder / "model.etrecord")
    mine, other = (side.parse_etrecord(path).edge_dialect_program for side in both())
    assert calls_in(mine) == calls_in(other)
    assert mine.graph_signature.parameters == other.graph_signature.parameters
    _, inputs = real(name).calls[0]
    torch.testing.assert_close(mine.module()(*inputs), real(name).model(*inputs))


def test_a_record_of_their_objects_is_read_by_them_and_by_us(tmp_path):
    export = exported.stages()
    ours, theirs = both()
    path = tmp_path / "model.etrecord"
    ours.generate_etrecord(path, export.edge, exported.bundles()[0], export.exported, {"extra": export.exported})
    parsed = theirs.parse_etrecord(str(path))
    assert torch.equal(parsed._reference_outputs["forward"][0][0], export.expected)
    assert list(parsed.graph_map) == ["extra/forward"]

    (tmp_path / "model.pte").write_bytes(export.program.buffer)
    oracle.run(tmp_path, [("forward", export.inputs)], debug_bytes=1 << 20)
    inspector = ours.Inspector(tmp_path / "trace.etdp", etrecord=parsed, debug_buffer_path=tmp_path / "debug.bin")
    rebuilt = inspector.get_exported_program("extra/forward").module()
    torch.testing.assert_close(rebuilt(*export.inputs), export.expected)
    block = inspector.event_blocks[1]
    assert ours.inspector.compare_results(block.reference_output, block.run_output)["snr"][0] > 100


def test_a_record_of_our_own_export(tmp_path):
    model, inputs = models.chain(4, 4)
    lowered = lower(model, inputs)
    devtools.generate_etrecord(tmp_path / "model.etrecord", lowered, lowered)
    program = devtools.parse_etrecord(tmp_path / "model.etrecord").edge_dialect_program
    torch.testing.assert_close(program.module()(*inputs), model(*inputs))


def test_an_inspector_sees_a_parsed_records_updates(real):
    capture = real("chain")
    record = devtools.parse_etrecord(capture.folder / "model.etrecord")

    def reference_output():
        return devtools.Inspector(capture.folder / "trace.etdp", etrecord=record).event_blocks[1].reference_output

    assert reference_output() is None
    record.update_reference_outputs([capture.outputs[0]])
    torch.testing.assert_close(reference_output(), capture.outputs[0])


def test_a_record_that_is_filled_in_step_by_step_is_like_theirs(tmp_path):
    export, parsed = exported.stages(), []
    for side, bundle in zip(both(), exported.bundles(), strict=True):
        record = side.ETRecord()
        record.add_exported_program(export.exported)
        record.add_edge_dialect_program(export.edge)
        record.add_extra_export_modules({"extra": export.exported})
        record.add_executorch_program(bundle)
        record.save(tmp_path / "model.etrecord")
        parsed.append(both()[1].parse_etrecord(str(tmp_path / "model.etrecord")))
    mine, other = parsed
    assert calls_in(mine.edge_dialect_program) == calls_in(other.edge_dialect_program)
    for name in ("_debug_handle_map", "_delegate_map", "_instruction_id_to_num_outs_map", "export_graph_id"):
        assert getattr(mine, name) == getattr(other, name)
    assert list(mine.graph_map) == list(other.graph_map) == ["extra/forward"]
    torch.testing.assert_close(mine._reference_outputs, other._reference_outputs)


def test_a_copy_has_the_graphs_and_takes_another_program(tmp_path):
    export = exported.stages()
    devtools.generate_etrecord(tmp_path / "first.etrecord", export.edge, exported.bundles()[0])
    first = devtools.parse_etrecord(tmp_path / "first.etrecord")
    with pytest.raises(etscope.UsageError, match="already has its final program"):
        first.add_executorch_program(export.program)
    second = first.copy()
    with pytest.raises(etscope.UsageError, match="add_executorch_program first"):
        second.save(tmp_path / "second.etrecord")
    second.add_executorch_program(export.program)
    second.save(tmp_path / "second.etrecord")
    parsed = both()[1].parse_etrecord(str(tmp_path / "second.etrecord"))
    assert parsed._debug_handle_map == first._debug_handle_map
    assert parsed._reference_outputs is None and first._reference_outputs is not None


def test_a_bundle_as_its_schema():
    mine, other = (bundle.serialize_to_schema() for bundle in exported.bundles())
    assert (mine.version, mine.program) == (other.version, other.program)
    ours, theirs = (each.method_test_suites[0].test_cases[0].inputs[0].val for each in (mine, other))
    assert (ours.sizes, ours.data, ours.dim_order) == (theirs.sizes, theirs.data, list(theirs.dim_order))


def test_the_events_of_each_op(real):
    folder = real("conv_xnnpack").folder
    inspector = devtools.Inspector(folder / "trace.etdp", etrecord=folder / "model.etrecord")
    kernels = [each for each in inspector.get_op_list("Execute")["aten.convolution.default"] if each.is_delegated_op]
    assert len(kernels) == sum(isinstance(each, torch.nn.Conv2d) for each in real("conv_xnnpack").model.modules())
    assert list(inspector.get_op_list("Execute", show_delegated_ops=False)) == ["aten.mean.dim"]
