"""Real Arm kernels on emulated CPUs, and this computer's through a real sshd, against eager PyTorch."""

import functools
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import etscope
from etscope import Inspector
from etscope.bundled_program import MethodTestCase, MethodTestSuite, build, verify
from tests import models, oracle
from tests.machines import needs_qemu, needs_sshd

pytestmark = pytest.mark.torch

CPUS = ["cortex-a53", "cortex-a76", "max,sme=off"]  # QEMU 7.2 computes SME's int8 products wrongly.
FORMATS = {
    "float": (models.conv_net, lambda pair: pair),
    "int8": (models.conv_net, lambda pair: (oracle.quantize(*pair), pair[1])),
    "dynamic int8": (models.encoder, lambda pair: (oracle.quantize(*pair, dynamic=True), pair[1])),
    "4-bit": (models.int4_chain, lambda pair: pair),
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def make(name):
        folder = tmp_path_factory.mktemp("export")
        new, convert = FORMATS[name]
        model, inputs = new()
        oracle.export(folder, {"forward": convert((model, inputs))}, xnnpack=True)
        np.save(folder / "x.npy", inputs[0])
        return folder, {name for name, each in model.named_modules() if isinstance(each, nn.Conv2d | nn.Linear)}

    return make


def check_capture(cli, exported, name, device, out):
    folder, layers = exported(name)
    cli("run", folder, "--device", device, "--inputs", folder / "x.npy", "--runs", 2, "--tensors", "all", "-o", out)
    inspector = Inspector.open(out)
    kernels = inspector.table().query("kind == 'kernel' and op in ('convolution', 'linear', 'addmm')")
    assert set(kernels["module"]) == layers
    checked = inspector.numerics().attrs
    assert (checked["verdict"], checked["evidence"]) == ("match", "tensors")
    return inspector


@needs_qemu
@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("name", FORMATS)
def test_every_layer_is_linked_and_right_on_an_emulated_cpu(cli, exported, tmp_path, name, cpu):
    inspector = check_capture(cli, exported, name, f"qemu:{cpu}", tmp_path)
    assert f"{cpu}, emulated by QEMU" in repr(inspector) and "its times are no device's" in repr(inspector)


@needs_qemu
def test_each_cpu_gets_its_own_kernels(cli, exported, tmp_path):
    def kernels(name, cpu):
        cli("run", exported(name)[0], "--device", f"qemu:{cpu}", "--runs", 1, "--warmup", 0, "-o", tmp_path)
        return " ".join(Inspector.open(tmp_path).table()["name"])

    assert "QP8" in kernels("4-bit", "cortex-a76") and "QP8" not in kernels("4-bit", "cortex-a53")
    assert "PF32" in kernels("float", "max") and "PF32" not in kernels("float", "cortex-a76")


@needs_sshd
@pytest.mark.parametrize("name", FORMATS)
def test_every_layer_is_linked_and_right_through_ssh(cli, exported, board, tmp_path, name):
    inspector = check_capture(cli, exported, name, board.device, tmp_path)
    assert "on ssh://board: " in repr(inspector) and "no device's" not in repr(inspector)


@needs_qemu
@pytest.mark.parametrize(
    "name", ["two_methods", "branch", "loop", "stateful", "dynamic", "channels_last", "bfloat16", "external"]
)
def test_the_runner_gives_what_executorchs_python_api_gives(real, tmp_path, name):
    capture = real(name)
    cases = {}
    for (method, inputs), outputs in zip(capture.calls, capture.outputs, strict=True):
        cases.setdefault(method, []).append(MethodTestCase(inputs, outputs))
    suites = [MethodTestSuite(*each) for each in cases.items()]
    bundle = build(capture.folder / "model.pte", suites, tmp_path / "cases.bpte")
    result = verify(bundle, device="qemu", data=list(capture.folder.glob("*.ptd")))
    assert result.passed and len(result.rows) == len(capture.calls)
    assert "qemu:cortex-a76" in result.notes[0]


@needs_qemu
def test_outputs_of_every_kind_and_memory_that_the_caller_must_give(tmp_path, cli):
    from executorch.exir.passes import MemoryPlanningPass

    class Mixed(nn.Module):
        def forward(self, x, count):
            x.add_(1)
            return x * count, None, 3, 0.1, True, x[:0]

    unplanned = MemoryPlanningPass(alloc_graph_input=False, alloc_graph_output=False)
    oracle.export(tmp_path / "in", {"forward": (Mixed(), (torch.ones(2), 5))}, memory_planning_pass=unplanned)
    cli("run", tmp_path / "in", "--device", "qemu", "--tensors", "all", "-o", tmp_path / "out")
    with np.load(tmp_path / "out/calls.npz") as calls:
        outputs = [calls[name].tolist() for name in calls if "/out" in name]
    assert outputs[-5:] == [[10, 10], 3, 0.1, True, []]


@pytest.mark.parametrize("place", [{}, pytest.param({"device": "qemu"}, marks=needs_qemu)], ids=["here", "qemu"])
def test_a_delegate_call_with_planned_scratch(tmp_path, monkeypatch, place):
    from executorch.backends.xnnpack.xnnpack_preprocess import XnnpackBackend
    from executorch.exir._serialize import _deserialize_pte_binary
    from executorch.exir.backend import backend_details

    if not hasattr(backend_details, "DelegateScratchSpec"):
        pytest.skip("needs ExecuTorch 1.6")
    preprocess, scratch = XnnpackBackend.preprocess, [backend_details.DelegateScratchSpec(nbytes=1 << 16)]
    monkeypatch.setattr(XnnpackBackend, "preprocess", lambda *given: replace(preprocess(*given), scratch_specs=scratch))
    model, inputs = models.conv_net()
    inspector = etscope.profile(model, inputs, runtime="executorch", runs=2, tensors="all", folder=tmp_path, **place)
    (plan,) = _deserialize_pte_binary((tmp_path / "model.pte").read_bytes()).program.execution_plan
    assert any(getattr(instruction.instr_args, "scratch", None) for instruction in plan.chains[0].instructions)
    assert inspector.numerics().attrs["verdict"] == "match"


@needs_qemu
def test_the_capture_describes_the_device(tmp_path, cli):
    model, inputs = models.chain(2048, 2048)
    inspector = etscope.profile(model, inputs, device="qemu:cortex-a53", threads=3, runs=2, warmup=1, folder=tmp_path)
    manifest = json.loads((tmp_path / "capture.json").read_text())
    assert manifest["options"]["threads"] == 3 and manifest["device"]["is_emulated"]
    assert manifest["versions"].keys() >= {"executorch", "qemu"} and "aarch64" in manifest["device"]["system"]
    untraced = inspector.table("method", unit="s")["untraced_time"].item()
    assert untraced == pytest.approx(np.median(manifest["untraced_seconds"])) and "untraced p50" in repr(inspector)
    sizes = inspector.memory("kind").set_index("kind")["bytes"]
    assert sizes["measured"] > sizes["weights"] > 2048 * 2048 * 4
    assert "The process was measured to grow by" in cli("memory", tmp_path).out


@needs_qemu
def test_bench_and_the_fixture_take_a_device(cli, etscope_profile, tmp_path):
    flags = "--device", "qemu", "--processes", 2, "--runs", 1, "--warmup", 0, "--captures", tmp_path / "bench"
    result = cli("bench", "etscope.demo.model:make", *flags, "--format", "json").json
    assert result["verdict"] == "match" and "no device's" in result["notes"][0]

    model, inputs = models.chain(4, 4)
    profiled = etscope_profile(model, inputs, device="qemu", runs=1, folder=tmp_path / "capture")
    suites = [MethodTestSuite("forward", [MethodTestCase(inputs)])]
    build(tmp_path / "capture/model.pte", suites, tmp_path / "cases.bpte", model=model)
    profiled.assert_verifies(tmp_path / "cases.bpte")
    assert "emulated" in repr(profiled.inspector)
