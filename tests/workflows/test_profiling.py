"""`profile`, on both runtimes."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import etscope
from etscope import UsageError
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
        3,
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


class OpensAFile(torch.nn.Module):
    def forward(self, x):
        open("no such vocabulary")


def test_an_oserror_in_the_model_is_not_blamed_on_the_disk(tmp_path):
    with pytest.raises(etscope.ExportError, match="no such vocabulary") as caught:
        etscope.profile(OpensAFile(), (torch.ones(1),), folder=tmp_path / "out")
    assert "space" not in str(caught.value)
    assert not (tmp_path / "out").exists()


def test_a_folder_that_is_not_ours_is_refused_before_the_export(tmp_path):
    (tmp_path / "model.pte").write_bytes(b"mine")
    with pytest.raises(UsageError, match="did not write"):
        etscope.profile(OpensAFile(), (torch.ones(1),), folder=tmp_path)


def test_several_threads_may_profile():
    with ThreadPoolExecutor(3) as pool:
        inspectors = list(pool.map(lambda runs: etscope.profile(*models.chain(4, 4), runs=runs), [1, 2, 3]))
    assert [len(inspector.table("run")) for inspector in inspectors] == [1, 2, 3]


def test_an_open_capture_outlives_the_next_one_in_its_folder(tmp_path):
    first = etscope.profile(*models.chain(4, 4), runs=1, tensors="all", folder=tmp_path)
    etscope.profile(*models.conv_net(), runs=1, folder=tmp_path)
    assert first.numerics().attrs["verdict"] == "match"


@pytest.mark.parametrize(
    "source, message",
    [
        ("x = 1", "no function make"),
        ("def make(): return 1/0", r"ZeroDivisionError at .*m.py:1"),
        ("def make(): return 1", "returned a int"),
    ],
)
def test_a_bad_factory_is_explained(cli, tmp_path, source, message):
    (tmp_path / "m.py").write_text(source)
    assert re.search(message, cli("profile", f"{tmp_path}/m.py:make", "-o", tmp_path / "out", status=2).err)


class Subtracts(torch.nn.Module):
    def forward(self, x, y):
        return x - y


def test_an_exported_program_runs_on_the_inputs_that_are_given():
    def result(program, *inputs, **options):
        inspector = etscope.profile(
            program, *inputs, runtime="reference", runs=1, warmup=0, tensors="outputs", **options
        )
        return inspector.tensors()["value"].item().numpy().item()

    five, two = torch.tensor([5.0]), torch.tensor([2.0])
    by_name = torch.export.export(Subtracts(), (), {"x": torch.zeros(1), "y": torch.ones(1)})
    assert result(by_name) == -1
    assert result(by_name, kwargs={"y": two, "x": five}) == 3
    assert result(by_name, {"y": two, "x": five}) == 3
    assert result(torch.export.export(torch.nn.ReLU(), (torch.zeros(1),)), five) == 5
    assert result(Subtracts(), (five,), kwargs={"y": two}) == 3
    with pytest.raises(UsageError, match="exported with the keyword inputs x, y"):
        result(by_name, kwargs={"x": five, "z": two})


@pytest.mark.parametrize("into", ["buffer", "input"])
def test_a_layers_result_may_be_written_back_while_gradients_are_on(into):
    model, inputs = models.Memory(), (torch.randn(1, 6), torch.tensor([2]))
    if into == "input":
        model = models.Function(lambda layer, x, total: total.add_(layer(x)).sin(), torch.nn.Linear(6, 6))
        inputs = (torch.randn(1, 6), torch.zeros(1, 6))
    with torch.enable_grad():
        inspector = etscope.profile(model, inputs, runtime="executorch", runs=1, tensors="all")
    assert inspector.numerics().attrs["verdict"] == "match"
