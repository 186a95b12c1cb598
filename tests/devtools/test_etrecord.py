"""Records, beside ExecuTorch's."""

import pytest
import torch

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
