"""`etscope run`."""

import shutil

import numpy as np
import pytest

import etscope
from tests.stored import stored

pytestmark = pytest.mark.torch


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("runtime", ["reference", "executorch"])
@pytest.mark.parametrize("name", ["external", "loop", "stateful"])
def test_it_saves_a_capture_and_the_outputs(cli, real, tmp_path, name, runtime):
    source = real(name)
    arrays = {f"{run}/forward/in{i}": x.numpy() for run, (_, xs) in enumerate(source.calls) for i, x in enumerate(xs)}
    np.savez(tmp_path / "in.npz", **arrays)
    options = "--inputs", tmp_path / "in.npz", "--runtime", runtime, "--runs", 2, "--tensors", "all"
    cli("run", source.folder, *options, "-o", tmp_path / "out")
    last = len(source.calls) - 1
    saved = np.load(tmp_path / "out/calls.npz")[f"{last}/forward/out0"]
    np.testing.assert_allclose(saved, source.outputs[last][0], atol=1e-5)
    assert len(etscope.Inspector.open(tmp_path / "out").table("run")) == 2 * len(source.calls)


def test_another_tools_trace_is_never_overwritten(cli, tmp_path):
    folder = shutil.copytree(stored("chain"), tmp_path / "device")
    assert "did not write" in cli("run", folder, "-o", folder, status=2).err


def test_a_program_that_runs_in_its_own_folder_keeps_its_record_and_stays_the_users(cli, tmp_path):
    shutil.copy(stored("chain") / "model.pte", tmp_path / "mine.pte")
    shutil.copy(stored("chain") / "model.etrecord", tmp_path / "etrecord.bin")
    for _ in range(2):
        cli("run", tmp_path / "mine.pte", "--runs", 1, "-o", tmp_path, "--tensors", "all")
    assert "steps.0" in etscope.Inspector.open(tmp_path).table("module")["module"].tolist()
    assert set(contents(tmp_path)) == {
        "mine.pte",
        "etrecord.bin",
        "capture.json",
        "calls.npz",
        "trace.etdp",
        "trace_tensors.etdp",
        "debug.bin",
    }
    assert "did not write" in cli("run", stored("conv"), "-o", tmp_path, status=2).err


@pytest.fixture
def made(cli, tmp_path):
    cli("run", stored("conv_xnnpack"), "--runs", 1, "-o", tmp_path / "out")
    return tmp_path / "out"


def test_a_capture_that_would_not_open_replaces_nothing(cli, made):
    before = contents(made)
    refusal = cli("run", stored("chain"), "--etrecord", stored("conv") / "model.etrecord", "-o", made, status=2).err
    assert ".partial" not in refusal
    assert contents(made) == before


def test_its_own_inputs_are_not_replaced(cli, made):
    assert "is an input" in cli("run", made, "--inputs", made / "calls.npz", "-o", made, status=2).err


def test_its_notes_are_kept(made):
    assert any("forward(float32[1,3,16,16])" in note for note in etscope.Inspector.open(made).notes)


def test_real_inputs_are_used_again(cli, made, tmp_path):
    np.save(tmp_path / "real.npy", np.load(made / "calls.npz")["0/forward/in0"] * 3)
    cli("run", made, "--runs", 1, "-o", made, "--inputs", tmp_path / "real.npy")
    for program in (made, made / "model.pte"):
        cli("run", program, "--runs", 1, "-o", made)
        assert (np.load(made / "calls.npz")["0/forward/in0"] == np.load(tmp_path / "real.npy")).all()


def test_a_comparison_does_not_replace_the_inputs_that_it_is_given(cli, tmp_path):
    cli("run", stored("chain"), "--runs", 1, "-o", tmp_path / "base")
    options = "--captures", tmp_path, "--inputs", tmp_path / "base/calls.npz", "--force"
    assert "is an input" in cli("compare", stored("chain"), stored("chain"), *options, status=2).err
