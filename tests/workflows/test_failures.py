"""A program that does not run: the error names the layer and the real reason, and the files are kept."""

import inspect
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import etscope
from etscope import ExecutionError, ExportError, bundled_program
from etscope.bundled_program import MethodTestCase, MethodTestSuite
from etscope.program.reader import read_program
from etscope.program.writer import encode_program
from tests import models, oracle
from tests.stored import stored

pytestmark = pytest.mark.torch


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(4, 4), nn.Linear(4, 2)

    def forward(self, ids):
        return self.head(self.table(ids))


class Crop(nn.Module):
    def forward(self, x):
        return nn.functional.pad(x, (1, -2))


def cropping():
    return nn.Sequential(nn.Linear(4, 4), Crop(), nn.Linear(3, 2)), (torch.ones(2, 4),)


def line_of(module):
    return f"{__file__}:{inspect.getsourcelines(module.forward)[1] + 1}"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    """The folder and the message, for a lookup that is out of range."""
    folder = tmp_path_factory.mktemp("failed")
    with pytest.raises(ExecutionError) as caught:
        etscope.profile(Lookup(), (torch.tensor([9]),), runtime="executorch", folder=folder)
    return folder, str(caught.value)


def test_profile_names_the_layer_and_keeps_the_files(failed):
    folder, message = failed
    assert f"(aten::embedding.out) failed in table ({line_of(Lookup)}): " in message
    assert "9 >= weight.size(0) 4" in message and "backend" not in message
    assert message.endswith(f"kept in {folder}.")
    assert set(contents(folder)) == {"model.pte", "model.etrecord", "calls.npz", "capture.json"}
    assert np.load(folder / "calls.npz")["0/forward/in0"].tolist() == [9]


@pytest.mark.parametrize("runtime, reason", [("executorch", "weight.size"), ("reference", "index out of range")])
def test_run_and_verify_name_it_too(cli, failed, tmp_path, runtime, reason):
    folder, _ = failed
    case = MethodTestCase((torch.tensor([9]),), [torch.zeros(1, 2)])
    bundled_program.build(folder / "model.pte", [MethodTestSuite("forward", [case])], tmp_path / "cases.bpte")
    run = "run", folder, "--inputs", folder / "calls.npz", "-o", tmp_path / "out"
    verify = "verify", tmp_path / "cases.bpte"
    for command in (run, (*verify, "--etrecord", folder / "model.etrecord")):
        said = cli(*command, "--runtime", runtime, status=2).err
        assert f"failed in table ({line_of(Lookup)})" in said and reason in said
    assert "With the ETRecord (--etrecord)" in cli(*verify, "--runtime", runtime, status=2).err
    wrong = cli(*verify, "--runtime", runtime, "--etrecord", stored("conv") / "model.etrecord", status=2).err
    assert reason in wrong and "No layer can be named" in wrong


def test_with_no_folder_the_files_outlive_the_call(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(ExecutionError, match="failed in table") as caught:
        etscope.profile(Lookup(), (torch.tensor([9]),))
    kept = Path(re.search(r"kept in (.*)\.$", str(caught.value))[1])
    assert list(tmp_path.glob("etscope-*")) == [kept]
    assert "table" in etscope.Inspector.open(kept).memory("weights")["module"].tolist()


def test_an_older_capture_stays_and_a_later_one_replaces_the_failure(tmp_path):
    def profile(index):
        etscope.profile(Lookup(), (torch.tensor([index]),), runs=1, folder=tmp_path)

    with pytest.raises(ExecutionError):
        profile(9)
    profile(1)
    before = contents(tmp_path)
    for _ in range(2):
        with pytest.raises(ExecutionError, match=re.escape(f"kept in {tmp_path / 'failed'}.")):
            profile(9)
    assert contents(tmp_path) == before and "model.pte" in contents(tmp_path / "failed")


@oracle.only_1_5
def test_bench_names_the_layer_and_keeps_the_files(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = "--runtime", "executorch", "--processes", 1
    said = cli("bench", f"{__name__}:cropping", *options, status=2).err
    assert f"failed in 1 ({line_of(Crop)}): " in said and "must be non-negative" in said
    kept = Path(re.search(r"kept in (.*)\.$", said, re.MULTILINE)[1])
    assert (kept / "model.etrecord").exists() and (kept / "reproducer.py").exists()


def test_missing_kernels_are_listed_together_each_with_its_layers(tmp_path):
    model = nn.Sequential(*map(models.Function, (torch.lgamma, torch.digamma, torch.lgamma)))
    with pytest.raises(ExecutionError) as caught:
        etscope.profile(model, (torch.rand(3),), runtime="executorch", folder=tmp_path)
    without_lines = re.sub(r" \([^)]*\)", "", caught.value.cause)
    assert without_lines.endswith("lacks: operators aten::lgamma.out [in 0 and 2], aten::digamma.out [in 1]")


def test_a_layout_that_a_kernel_refuses_is_traced_to_the_input(tmp_path):
    model = nn.Sequential(models.Function(torch.sin))
    with pytest.raises(ExecutionError, match=r"(?s)failed in 0 .*Tried.*x.contiguous\(\)"):
        etscope.profile(model, (torch.rand(3, 4).t(),), runtime="executorch", backends=[], folder=tmp_path)
    with pytest.raises(ExecutionError, match=r"Input 0 was exported .* order \[1, 0\]"):
        etscope.run(tmp_path, runtime="executorch")


def test_an_op_that_cannot_be_lowered_names_its_layer(tmp_path):
    with pytest.raises(ExportError, match=r"(?s)failed in steps.0 .*torchao::dequantize_affine"):
        etscope.profile(*models.int4_chain(), runtime="executorch", backends=[], folder=tmp_path)


@pytest.mark.parametrize("runtime", ["reference", "executorch"])
def test_a_delegate_that_does_not_load_names_its_layers(cli, tmp_path, runtime):
    oracle.export(tmp_path, {"forward": models.chain(4, 4, 4)}, xnnpack=True)
    program = read_program(tmp_path / "model.pte")
    program.methods["forward"].delegates[0].payload = memoryview(bytes(64))
    (tmp_path / "model.pte").write_bytes(b"".join(encode_program(program)))
    said = cli("run", tmp_path, "--runtime", runtime, "-o", tmp_path / "out", status=2).err
    assert re.search(r"\(XnnpackBackend\) failed in steps.0 \(.*steps.1 \(", said)


def test_a_delegate_call_that_fails_names_its_layers(tmp_path):
    """Each size is within its bound, and the two do not agree."""
    model, rows = nn.ModuleDict({"join": models.Function(torch.add)}), {0: torch.export.Dim("rows", max=8)}
    model.forward = lambda a, b: model["join"](a, b)
    exported = torch.export.export(model, (torch.ones(4, 4), torch.ones(4, 4)), dynamic_shapes=(rows, rows))
    with pytest.raises(ExecutionError, match=r"\(XnnpackBackend\) failed in join \(.*\): .*shapes"):
        etscope.profile(exported, (torch.ones(4, 4), torch.ones(3, 4)), runtime="executorch", folder=tmp_path)
