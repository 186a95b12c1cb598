import pytest
import torch

from etscope import devtools
from tests import models, oracle
from tests.devtools.both import both, inspectors

pytestmark = pytest.mark.torch


def largest_difference(comparators):
    class Largest(comparators.NumericalComparatorBase):
        def element_compare(self, a, b):
            return float((a - b).max())

    return Largest()


@pytest.mark.parametrize("xnnpack", [False, True])
def test_gaps_with_built_in_and_custom_comparators_are_theirs(tmp_path, xnnpack):
    model, inputs = models.chain(8, 8, 4)
    record = oracle.export(tmp_path, {"forward": (model, inputs)}, xnnpack=xnnpack).get_etrecord()
    record.update_representative_inputs(inputs)
    record.save(tmp_path / "model.etrecord")
    model.steps[0].bias.data += 0.1  # So that the program differs from the record.
    oracle.capture(tmp_path, model, inputs, xnnpack=xnnpack, record=False, debug_bytes=1 << 16)
    customs = [largest_difference(side) for side in both(".inspector.numerical_comparator")]
    for our_distance, their_distance in [("MSE", "MSE"), ("L1", "L1"), ("snr", "snr"), customs]:
        ours, theirs = inspectors(tmp_path)
        mine = ours.calculate_numeric_gap(our_distance)
        other = theirs.calculate_numeric_gap(their_distance)
        assert list(mine.columns) == list(other.columns)
        assert [gap for (gap,) in mine["gap"]] == pytest.approx([gap for (gap,) in other["gap"]], rel=1e-3)
        for name in ("aot_debug_handle", "aot_ops", "runtime_ops", "runtime_debug_handle"):
            assert mine[name].tolist() == other[name].tolist()


def test_methods_with_the_same_handles_keep_their_own_ops(tmp_path):
    inputs = (torch.ones(3),)
    methods = {"first": (torch.nn.Sigmoid(), inputs), "second": (torch.nn.Tanh(), inputs)}
    oracle.export(tmp_path, methods)
    oracle.run(tmp_path, [(name, inputs) for name in methods], debug_bytes=1 << 16)
    inspector = devtools.Inspector(
        tmp_path / "trace.etdp", etrecord=tmp_path / "model.etrecord", debug_buffer_path=tmp_path / "debug.bin"
    )
    gaps = inspector.calculate_numeric_gap("MSE")
    assert gaps["aot_debug_handle"].tolist() == [(1,), (1,)]
    assert gaps["aot_ops"].tolist() == [["aten_sigmoid_default"], ["aten_tanh_default"]]
    assert gaps["runtime_ops"].tolist() == [["native_call_sigmoid.out"], ["native_call_tanh.out"]]
