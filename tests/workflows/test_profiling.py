"""`profile` and `run`, on both runtimes."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch

import etscope
from etscope import ExecutionError, UsageError
from tests import models

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("runtime", ["reference", "executorch"])
def test_one_call_gives_an_inspector_and_tensors_take_their_own_run(tmp_path, runtime):
    model, inputs = models.conv_net()
    inspector = etscope.profile(model, inputs, runtime=runtime, runs=4, tensors="all", folder=tmp_path)
    assert inspector.table("method")[["method", "runs"]].values.tolist() == [["forward", 4]]
    assert any(runtime in note for note in inspector.notes) and not any(
        "Tensor capture" in note for note in inspector.notes
    )
    assert ("XnnpackBackend" in inspector.table("backend")["backend"].tolist()) == (runtime == "executorch")
    result = inspector.tensors().query("role == 'result'")["value"].item()
    torch.testing.assert_close(torch.tensor(result.numpy()), model(*inputs))
    manifest = json.loads((tmp_path / "capture.json").read_text())
    assert (manifest["version"], manifest["runtime"], manifest["run_methods"]) == (
        2,
        runtime,
        ["forward"] * 4,
    ) and manifest["cpu"]
    assert etscope.profile(model, inputs, runtime=runtime, runs=1, folder=tmp_path).tensors().empty, (
        "the old tensors are gone"
    )


def test_the_manifest_names_methods_that_look_alike():
    pairs = {"prefill": models.chain(4, 4, batch=5), "decode": models.chain(4, 4, batch=1)}
    inspector = etscope.profile(
        {name: pair[0] for name, pair in pairs.items()}, {name: pair[1] for name, pair in pairs.items()}, runs=2
    )
    assert inspector.table("run")["method"].tolist() == ["prefill", "decode"] * 2
    assert inspector.table("method")["load_time"].notna().all()


def test_profile_needs_no_executorch(tmp_path):
    script = (
        "import sys; sys.modules['executorch'] = sys.modules['torchao'] = None; "
        "from etscope.cli.main import main; main()"
    )
    command = [sys.executable, "-c", script, "profile", "etscope.demo.model:make", "-o", tmp_path, "--runs", "2"]
    assert "stem" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    refused = subprocess.run([*command, "--runtime", "executorch"], capture_output=True, text=True)
    assert (
        refused.returncode == 2
        and "executorch cannot be imported" in refused.stderr
        and refused.stderr.count("\n") == 1
    )


@pytest.mark.parametrize("runtime", ["reference", "executorch"])
@pytest.mark.parametrize("name", ["external", "loop", "stateful"])
def test_run_saves_a_capture_and_the_outputs(cli, real, tmp_path, name, runtime):
    source = real(name)
    np.savez(
        tmp_path / "in.npz",
        **{f"{run}/forward/in{i}": x.numpy() for run, (_, xs) in enumerate(source.calls) for i, x in enumerate(xs)},
    )
    cli(
        "run",
        source.folder,
        "--inputs",
        tmp_path / "in.npz",
        "--runtime",
        runtime,
        "--runs",
        2,
        "--tensors",
        "all",
        "-o",
        tmp_path / "out",
    )
    last = len(source.calls) - 1
    np.testing.assert_allclose(
        np.load(tmp_path / "out/calls.npz")[f"{last}/forward/out0"], source.outputs[last][0], atol=1e-5
    )
    assert len(etscope.Inspector.open(tmp_path / "out").table("run")) == 2 * len(source.calls)


def test_another_tools_trace_is_never_overwritten(cli, real):
    assert "did not write" in cli("run", real("chain").folder, "-o", real("chain").folder, status=2).err


def test_capture_that_would_corrupt_the_real_trace_is_refused():
    model, (x,) = models.chain(4, 4)
    with pytest.raises(UsageError, match="bfloat16"):
        etscope.profile(model.bfloat16(), (x.bfloat16(),), runtime="executorch", backends=[], tensors="all", runs=1)


def test_a_wheel_without_the_tracer_is_explained(monkeypatch):
    from executorch.runtime import Program

    monkeypatch.setattr(Program, "write_etdump_result_to_file", lambda *_: None)
    with pytest.raises(ExecutionError, match="built without the event tracer"):
        etscope.profile(*models.chain(4, 4), runtime="executorch", runs=1)


@pytest.mark.parametrize(
    "source, message",
    [
        ("x = 1", "no function make"),
        ("def make(): return 1/0", r"ZeroDivisionError at .*m.py:1"),
        ("def make(): return 1", "returned a int"),
    ],
)
def test_a_bad_factory_is_explained(cli, tmp_path, source, message):
    import re

    (tmp_path / "m.py").write_text(source)
    assert re.search(message, cli("profile", f"{tmp_path}/m.py:make", "-o", tmp_path / "out", status=2).err)
