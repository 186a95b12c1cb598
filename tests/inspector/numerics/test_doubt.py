"""A run that had other inputs is not a wrong layer."""

import numpy as np
import pytest
import torch

from etscope import Inspector
from tests import oracle
from tests.inspector.numerics.cases import copied, facts, said, saved_calls

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("name, run", [("dynamic", 2), ("stateful", 3)])
def test_a_run_with_other_inputs_is_not_blamed_on_layer_one(cli, real, tmp_path, name, run):
    result = cli("numerics", real(name).folder, "--run", run, "--format", "json", status=1).json
    assert (result["verdict"], result["first_divergence"]) == (
        "incomplete",
        None,
    ) and "did not have the reference's inputs" in result["notes"][0]
    inputs = saved_calls(real(name), tmp_path / "inputs.npz")
    assert (
        cli("numerics", real(name).folder, "--run", run, "--inputs", inputs, "--format", "json").json["coverage"] == 1
    )


@pytest.mark.parametrize("with_program", [True, False])
@pytest.mark.parametrize("name", ["conv", "conv_xnnpack", "encoder_xnnpack"])
def test_other_inputs_of_the_same_shape_are_noticed(real, tmp_path, name, with_program):
    folder = copied(real(name), tmp_path)
    np.save(tmp_path / "other.npy", real(name).calls[0][1][0].flip(-1).numpy())
    if not with_program:
        (folder / "model.pte").unlink()
    table = Inspector.open(folder).numerics(inputs=tmp_path / "other.npy")
    assert table.attrs["verdict"] == "incomplete" and "inputs_differ" in table["status"].tolist()


def test_the_runners_default_of_all_ones_is_recognised(real, tmp_path):
    folder = copied(real("conv"), tmp_path)
    oracle.run(folder, [("forward", (torch.ones_like(real("conv").calls[0][1][0]),))], debug_bytes=1 << 19)
    found = facts(folder)
    assert found["verdict"] == "match" and "all ones" in said(found)


def test_only_runs_that_differ_are_said_to_be_unchecked(real):
    assert "not checked" not in said(facts(real("conv").folder))
    assert "2 more runs" in said(facts(real("dynamic").folder))
