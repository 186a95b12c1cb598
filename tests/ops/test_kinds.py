"""A kind of op is by namespace and name."""

import pytest

from etscope.ops import kinds
from etscope.ops.names import OpName


@pytest.mark.parametrize(
    "spelling, kind, expected",
    [
        ("aten::normal.out", kinds.RANDOM, True),
        ("normal.out", kinds.RANDOM, True),
        ("mylib::normal", kinds.RANDOM, False),
        ("mylib::normalize.out", kinds.RANDOM, False),
        ("normalize.out", kinds.RANDOM, False),
        ("quantized_decomposed::quantize_per_tensor.out", kinds.QUANTIZATION, True),
        ("mylib::quantize_colours", kinds.QUANTIZATION, False),
        ("aten::permute_copy.out", kinds.COPIES, True),
        ("mylib::deep_copy", kinds.COPIES, False),
    ],
)
def test_membership(spelling, kind, expected):
    assert (OpName.parse(spelling) in kind) == expected


def test_programs_and_graphs_spell_the_same_name():
    assert OpName.parse("aten::add.out") == OpName.of_target("aten.add.Tensor") == ("aten", "add")


@pytest.mark.torch
def test_the_random_ops_are_among_those_that_torch_marks_as_seeded():
    import torch

    def is_seeded(name):
        packet = getattr(torch.ops.aten, name)
        return any(torch.Tag.nondeterministic_seeded in getattr(packet, each).tags for each in packet.overloads())

    names = {OpName.parse(each) for each in torch._C._dispatch_get_all_op_names()}
    ours = [op.name for op in names if op.namespace == "aten" and op in kinds.RANDOM]
    assert len(ours) > 20
    assert [name for name in ours if not is_seeded(name)] == []
