"""An export that fails gets its layer by experiment, and remedies that work as they are pasted."""

import random
import subprocess
import sys
from collections import OrderedDict

import numpy as np
import pytest
import torch
from executorch.backends.xnnpack.partition.config.xnnpack_config import XNNPartitionerConfig
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from torch import nn
from torch.export import Dim

import etscope
from etscope.workflows.diagnosis import narrowed
from tests import models, oracle
from tests.lowering.commands import Apply, to_xnnpack

pytestmark = pytest.mark.torch

X = (torch.randn(4, 8),)


def around(middle):
    torch.manual_seed(0)
    return nn.Sequential(OrderedDict(first=nn.Linear(8, 8), middle=middle, last=nn.Linear(8, 2))).eval()


def failure(model, inputs=X, recipe=to_xnnpack, **options):
    with pytest.raises(etscope.EtscopeError) as caught:
        etscope.profile(model, inputs, recipe=recipe, runs=1, warmup=0, **options)
    return caught.value


def pasted(error):
    return "\n".join(line[4:] for line in error.details if line.startswith("    ") or not line)


@pytest.mark.parametrize("seed", range(30))
def test_the_search_leaves_just_the_guilty_nodes_for_a_few_lowerings_work(seed):
    chance = random.Random(seed)
    count = chance.choice([9, 64, 600, 601])
    start = chance.choice([count // 2 - 1, chance.randrange(count - 3)])
    guilty, work = {start, start + chance.randrange(3)}, []

    def fails(nodes):
        work.append(len(nodes))
        return guilty.issubset(nodes)

    assert set(narrowed(range(count), fails)) == guilty and sum(work) < 3.5 * count + 80


def test_a_refused_op_gets_a_remedy_that_works_and_a_reproducer_that_fails(tmp_path):
    model = around(Apply(lambda x: torch.bucketize(x, torch.linspace(-1, 1, 5)).float()))
    error = failure(model, folder=tmp_path)
    assert error.cause.startswith("lowering failed in middle (") and "(float32[4,8], float32[5])" in error.details[1]
    names = {"torch": torch, "exported": torch.export.export(model, X)}
    exec(pasted(error).splitlines()[-1], names)
    to_xnnpack(names["exported"]).save(str(tmp_path / "model.pte"))
    torch.testing.assert_close(oracle.run(tmp_path, [("forward", X)], trace=None)[0][0], model(*X))
    done = subprocess.run([sys.executable, tmp_path / "reproducer.py"], capture_output=True, text=True)
    assert done.returncode and "bucketize.Tensor is not in Core ATen" in done.stderr


@oracle.only_1_5
def test_a_delegate_that_does_not_load_is_cured_in_every_block(tmp_path, monkeypatch):
    def shuffle(x):
        return x.reshape(2, 2, 1, 1, 2, 2, 2).permute(1, 0, 2, 3, 6, 5, 4).reshape(4, 8)

    model = nn.Sequential(
        OrderedDict(blocks=nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), Apply(shuffle)) for _ in range(2))))
    )
    error = failure(model, folder=tmp_path)
    assert "reshape in blocks.0.1 (" in error.details[1] and "has 7" in str(error)
    monkeypatch.setattr(XNNPartitionerConfig, "check_common_constraints", XNNPartitionerConfig.check_common_constraints)
    exec(pasted(error), {})
    assert etscope.profile(model, X, recipe=to_xnnpack, runs=1).numerics().attrs["verdict"] == "match"


def test_the_default_recipe_says_when_it_turns_the_ir_check_off():
    model = around(Apply(lambda x: x.repeat_interleave(torch.tensor([2, 0, 1, 1]), 0, output_size=4)))
    notes = " ".join(etscope.profile(model, X, runs=1).notes)
    assert "for middle (" in notes and "_check_ir_validity=False" in notes


class Refuses(ExportPass):
    def __init__(self, op):
        super().__init__()
        self.op = op

    def call_operator(self, op, *others):
        if self.op in (None, op):
            raise ValueError("not this one")
        return super().call_operator(op, *others)


def test_the_users_own_pass_is_part_of_every_experiment_and_its_reason_is_kept(tmp_path):
    methods = {"one": nn.Linear(8, 8), "two": around(nn.Tanh())}

    def recipe(programs):
        partitioners = {"one": [], "two": [XnnpackPartitioner()]}
        passes = [Refuses(ops.edge.aten.tanh.default)]
        return to_edge_transform_and_lower(programs, transform_passes=passes, partitioner=partitioners)

    error = failure(methods, dict.fromkeys(methods, X), recipe, folder=tmp_path)
    assert error.cause == "lowering failed in middle" and "ValueError: not this one" in str(error)
    assert "your own lowering" in error.details[-1]


def test_a_recipe_that_fails_on_anything_blames_no_layer():
    error = failure(around(nn.Tanh()), recipe=lambda programs: to_xnnpack(programs, transform_passes=[Refuses(None)]))
    assert __file__ in error.cause and "not this one" in error.cause and "first" not in str(error)


def test_a_factorys_failed_export_gets_its_line_and_no_graph(cli, tmp_path, capfd):
    said = cli("profile", f"{__name__}:undecided", "-o", tmp_path, status=2).err + capfd.readouterr().err
    assert f"{__file__}:{undecided.__code__.co_firstlineno + 1}" in said and said.count("\n") == 1


def undecided():
    return torch.export.export(Apply(lambda x: x if x.sum() > 0 else -x), X)


def dynamic(middle, **options):
    return etscope.profile(around(middle), X, dynamic_shapes=({0: Dim("rows", min=2, max=20)},), runs=1, **options)


def test_a_dynamic_program_is_checked_at_three_other_sizes():
    inspector = dynamic(nn.Softmax(0))
    assert "2x8, 11x8 and 20x8" in " ".join(inspector.notes) and inspector.numerics().attrs["verdict"] == "match"


def test_a_program_that_is_wrong_only_at_another_size_is_no_match():
    class MeanOfFour(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            if op != ops.edge.aten.mean.dim:
                return super().call_operator(op, args, kwargs, meta)
            total = super().call_operator(ops.edge.aten.sum.dim_IntList, args, kwargs, meta)
            return super().call_operator(ops.edge.aten.mul.Scalar, (total, 0.25), {}, meta)

    inspector = dynamic(
        Apply(lambda x: x * x.mean(0)), recipe=lambda each: to_xnnpack(each, transform_passes=[MeanOfFour()])
    )
    found = inspector.numerics().attrs
    assert (found["verdict"], found["first_divergence"]["module"]) == ("diverged", "middle")
    assert inspector.numerics(run=0).attrs["verdict"] == "match"


def test_a_size_that_the_recipe_fixed_is_reported():
    def recipe(programs):
        return to_xnnpack(torch.export.export(programs["forward"].module(), programs["forward"].example_inputs[0]))

    inspector = dynamic(nn.Tanh(), recipe=recipe)
    assert "dimension 0 of input 0 at 4" in " ".join(inspector.notes)
    assert inspector.numerics().attrs["verdict"] == "incomplete"


def test_a_size_that_the_model_refuses_is_said_to_be_unchecked():
    model = models.Function(lambda table, positions: table(positions), nn.Embedding(12, 2))
    inspector = etscope.profile(model, (torch.arange(4),), dynamic_shapes=(({0: Dim("n", min=2, max=20)},),), runs=1)
    notes = " ".join(inspector.notes)
    assert "No inputs could be made for forward at 20:" in notes and "at 2 and 11," in notes


def test_runs_on_other_shapes_are_other_phases_and_run_takes_the_saved_inputs(tmp_path):
    dynamic(nn.Tanh(), folder=tmp_path / "model")
    calls = [(torch.randn(rows, 8),) for rows in (2, 2, 17)]
    table = etscope.run(tmp_path / "model", calls, runs=5, folder=tmp_path / "again").table("phase")
    assert dict(zip(table["phase"], table["runs"], strict=True)) == {"2x8": 10, "17x8": 5}
    inspector = etscope.run(tmp_path / "model", runs=1, folder=tmp_path / "model")
    np.testing.assert_array_equal(np.load(tmp_path / "model/calls.npz")["0/forward/in0"], X[0])
    assert "forward(float32[4,8])" in " ".join(inspector.notes) and (tmp_path / "model/eager.npz").exists()


def test_a_program_for_a_backend_that_is_not_here_is_kept_with_its_reasons(tmp_path):
    from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner

    def recipe(programs):
        return to_edge_transform_and_lower(programs, partitioner=[VulkanPartitioner()])

    inspector = etscope.profile(around(Apply(lambda x: x.cumsum(0))), X, recipe=recipe, folder=tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {
        "model.pte",
        "model.etrecord",
        "calls.npz",
        "eager.npz",
        "capture.json",
    }
    assert inspector.triage()[["op", "module"]].to_numpy().tolist() == [["cumsum", "middle"]]


def test_a_size_that_is_the_sum_of_two_others_is_made_from_them():
    model = models.Function(lambda past, new, mask: torch.cat([past, new]) * mask)
    dims = ({0: Dim.AUTO(min=2, max=6)}, {0: Dim.AUTO(min=2, max=9)}, {0: Dim.AUTO})
    inspector = etscope.profile(model, tuple(map(torch.randn, (3, 4, 7))), dynamic_shapes=(dims,), runs=1)
    assert "eager PyTorch's for forward at 2+2+4, 5+5+10 and 6+9+15" in " ".join(inspector.notes)
