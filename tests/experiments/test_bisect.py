"""`bisect` on real ExecuTorch: with a target that spoils one layer, with QEMU's own fault, and with none."""

import functools
import math
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import etscope
from etscope import Extensions
from etscope.bundled_program import Bundle, MethodTestCase, MethodTestSuite, build, verify
from etscope.experiments.bisect import entry, session
from etscope.experiments.bisect.result import ProbeStatus
from etscope.files.blob import Blob
from etscope.program.reader import read_program
from etscope.targets.executorch.target import ExecuTorchTarget
from etscope.targets.job import RunLimits
from etscope.targets.reference import ReferenceTarget
from tests import models, oracle
from tests.extensions import own_backend
from tests.machines import needs_qemu

pytestmark = pytest.mark.torch


class Spoiling(ExecuTorchTarget):
    """The real runtime, which gets other weights than these wherever a program holds them, and `also` those."""

    def __init__(self, *weights, also=(), spoil=lambda weight: weight.flip(-1)):
        super().__init__(RunLimits())
        self.swaps = [(bytes_of(each), bytes_of(spoil(each))) for each in weights]
        self.also = [bytes_of(each) for each in also]

    def run(self, job, scratch):
        spoiled = {each: replace(each, program=self.spoiled(each.program)) for each in job.by_instance()}
        calls = {call: replace(call, instance=spoiled[call.instance]) for call in job.calls}
        outcome = super().run(replace(job, calls=list(calls.values())), scratch)
        return replace(
            outcome,
            calls={call: outcome.calls[made] for call, made in calls.items()},
            instances={each: outcome.instances[made] for each, made in spoiled.items()},
        )

    def spoiled(self, program):
        data = bytes(program.data)
        for old, new in self.swaps if all(each in data for each in self.also) else ():
            data = data.replace(old, new)
        return Blob(program.name, memoryview(data))


def bytes_of(tensor):
    return tensor.detach().contiguous().numpy().tobytes()


@pytest.fixture
def on(monkeypatch):
    def bisect(target, *arguments, **options):
        monkeypatch.setattr(entry, "real_target", lambda place: target)
        return etscope.bisect(*arguments, **options)

    return bisect


def deep(depth, width=32):
    """Two nodes a layer, and an error in any of them reaches the output."""
    torch.manual_seed(0)
    model, inputs = models.chain(*[width] * (depth + 1), batch=4)
    for step in model.steps:
        nn.init.orthogonal_(step.weight, 1.2)
    return model, inputs


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    @functools.cache
    def make(depth):
        folder, (model, inputs) = tmp_path_factory.mktemp("chain"), deep(depth)
        oracle.export(folder, {"forward": (model, inputs)}, xnnpack=True)
        return folder, model

    return make


@pytest.mark.parametrize("depth, layer", [(20, 0), (20, 1), (20, 7), (20, 10), (20, 19), (80, 53)])
def test_a_spoiled_node_is_named_in_few_probes(chain, on, depth, layer):
    folder, model = chain(depth)
    table = on(Spoiling(model.steps[layer].weight), folder)
    (fault,) = table.attrs["faults"]
    assert (fault["module"], fault["op"]) == (f"steps.{layer}", "linear") and "models.py" in fault["source"]
    assert fault["kernel"] == "Fully Connected (NC, F32) GEMM" and fault["inputs"].startswith("float32[4,32]")
    assert table.attrs["probes"] == len(table) <= 10 + math.log2(depth / 20) and table["job"].max() < len(table)


def test_a_slight_fault_is_told_from_rounding(chain, on):
    folder, model = chain(20)
    table = on(Spoiling(model.steps[12].weight, spoil=lambda weight: weight * 1.002), folder)
    assert table.attrs["first_divergence"]["module"] == "steps.12"
    assert table.attrs["first_divergence"]["snr_db"] == pytest.approx(54, abs=2)


def test_several_faults_and_nan(chain, on):
    folder, model = chain(20)
    target = Spoiling(*(model.steps[layer].weight for layer in (3, 4, 17)), spoil=lambda weight: weight * math.nan)
    faults = on(target, folder).attrs["faults"]
    assert [fault["module"] for fault in faults] == ["steps.3", "steps.4", "steps.17"]


def test_a_fault_that_needs_two_layers_is_blamed_on_neither(chain, on):
    folder, model = chain(20)
    fault = on(Spoiling(model.steps[9].weight, also=[model.steps[10].weight]), folder).attrs["first_divergence"]
    assert fault["module"] is None and "vanishes when they are cut further" in fault["problem"]
    assert fault["layers"][0].startswith("steps.9 ") and fault["layers"][-1].startswith("steps.10 ")


def test_the_reproducer_holds_one_layer_and_executorch_takes_it(chain, on, tmp_path):
    from executorch.extension.pybindings import portable_lib

    folder, model = chain(20)
    on(Spoiling(model.steps[5].weight), folder, folder=tmp_path)
    data = (tmp_path / "repro.bpte").read_bytes()
    assert [bytes_of(step.weight) in data for step in model.steps] == [layer == 5 for layer in range(20)]
    portable_lib._load_bundled_program_from_buffer(data).verify_result_with_bundled_expected_output("forward", 0)
    assert verify(tmp_path / "repro.bpte", runtime="executorch").passed
    assert on(Spoiling(model.steps[5].weight), tmp_path / "repro.bpte").attrs["verdict"] == "diverged"
    page = (tmp_path / "repro.md").read_text()
    for words in ("Fully Connected", "executorch 1.5.1", "etscope verify repro.bpte", "holds that layer's weights"):
        assert words in page


def test_a_reproducer_replaces_only_another(chain, on, cli, tmp_path):
    folder, model = chain(20)
    for layer in (1, 2):
        on(Spoiling(model.steps[layer].weight), folder, folder=tmp_path)
    assert "this is an input" in cli("bisect", tmp_path / "repro.bpte", "-o", tmp_path, status=2).err
    assert "be mixed with it" in cli("bisect", folder, "-o", folder, status=2).err
    (tmp_path / "repro.md").write_text((tmp_path / "repro.md").read_text() + "My own notes")
    assert "repro.md: etscope did not write" in cli("bisect", folder, "-o", tmp_path, status=2).err


def test_a_wrong_value_that_is_stored_and_shows_only_in_a_later_call(on, tmp_path):
    class Delay(nn.Module):
        def __init__(self):
            super().__init__()
            self.read, self.write = nn.Linear(8, 8), nn.Linear(8, 8)
            self.register_buffer("last", torch.zeros(1, 8))

        def forward(self, x):
            result = self.read(self.last) + x
            self.last.copy_(self.write(x))
            return result

    model, x = Delay().requires_grad_(False), torch.randn(1, 8)
    oracle.export(tmp_path, {"forward": (model, (x,))}, xnnpack=True)
    table = on(Spoiling(model.write.weight), tmp_path, inputs=[(x,), (0 * x,)])
    assert table.attrs["first_divergence"]["module"] == "write"


@pytest.mark.parametrize("name", ["conv_xnnpack", "conv_int8", "encoder", "encoder_int8", "two_methods", "bfloat16"])
def test_a_healthy_program_is_a_match_after_one_probe(real, cli, tmp_path, name):
    result = cli("bisect", real(name).folder, "-o", tmp_path / "repro", "--format", "json").json
    assert (result["verdict"], result["probes"], result["first_divergence"]) == ("match", 1, None)
    assert not (tmp_path / "repro").exists()


def test_the_programs_own_nan_is_no_match_and_no_kernels_fault(real, cli):
    assert "The reference gives NaN too" in cli("bisect", real("nan").folder, status=1).out


def test_an_overflow_in_half_precision(cli, tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.InstanceNorm2d(4), nn.Conv2d(4, 2, 1)).half().eval()
    oracle.export(tmp_path / "in", {"forward": (model, (40 * torch.randn(1, 3, 64, 64).half(),))}, xnnpack=True)
    fault = cli("bisect", tmp_path / "in", "-o", tmp_path / "out", "--format", "json", status=1).json[
        "first_divergence"
    ]
    assert fault["module"] == "1" and "batch_norm" in fault["kernel"] and fault["format"] == "float16"
    assert not verify(tmp_path / "out/repro.bpte", runtime="executorch").passed
    assert verify(tmp_path / "out/repro.bpte", runtime="reference").passed


def test_a_layer_that_does_not_run(cli, tmp_path):
    """ExecuTorch's sigmoid refuses an input whose dimensions lie in an unusual order."""
    layers = nn.Tanh(), nn.SELU(), nn.Sigmoid(), nn.Tanh()
    model = models.Function(lambda a, b, c, d, x, strange: d(b(a(x)).sum() + c(strange).sum()), *layers)
    oracle.export(tmp_path / "in", {"forward": (model, (torch.randn(3), torch.randn(2, 4, 3, 5).transpose(1, 2)))})
    found = cli("bisect", tmp_path / "in", "-o", tmp_path / "out", "--format", "json", status=1).json
    assert found["first_divergence"]["module"] == "layers.2" and "does not run" in found["first_divergence"]["problem"]
    jobs = [row["job"] for row in found["rows"]]
    assert all(jobs.count(row["job"]) == 1 for row in found["rows"] if row["status"] == "failed"), "each ran alone"
    with pytest.raises(etscope.ExecutionError, match="sigmoid"):
        verify(tmp_path / "out/repro.bpte", runtime="executorch")


@pytest.mark.parametrize("reference_has_it", [True, False])
def test_a_delegate_that_cannot_be_cut(on, tmp_path, reference_has_it):
    class Wrong(etscope.runtime.Backend):
        id, name = "SineBackend", "sine"

        def init(self, payload, context):
            pass

        def execute(self, inputs, context):
            return [inputs[0].cos()]

    class Device(ReferenceTarget):
        def run(self, job, scratch):
            return super().run(replace(job, extensions=Extensions(backends=[Wrong])), scratch)

    model = nn.Sequential(nn.Linear(4, 4), models.Function(torch.sin), nn.Linear(4, 4))
    etscope.export.lower(model, (torch.randn(2, 4),), backends=[own_backend.SineLowering]).save(tmp_path)
    table = on(Device(RunLimits()), tmp_path, extensions=own_backend.extensions if reference_has_it else None)
    fault = table.attrs["first_divergence"]
    assert (fault["module"], fault["kernel"]) == ("1", "SineBackend") and len(fault["layers"]) == 1


def with_one_int8_layer(folder, layer, dynamic):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
    from torchao.quantization.pt2e import quantize_pt2e

    model, inputs = deep(19, width=64)
    config = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=dynamic)
    quantizer = xnnpack_quantizer.XNNPACKQuantizer().set_module_name(f"steps.{layer}", config)
    observed = quantize_pt2e.prepare_pt2e(torch.export.export(model, inputs).module(), quantizer)
    observed(*inputs)
    oracle.export(folder, {"forward": (quantize_pt2e.convert_pt2e(observed), inputs)}, xnnpack=True)
    return inputs


@needs_qemu
@pytest.mark.parametrize("layer, dynamic", [(0, False), (11, False), (6, True), (18, True)])
def test_qemus_own_fault_in_sme(cli, tmp_path, layer, dynamic):
    """A QEMU without the fault must give `match`."""
    inputs = with_one_int8_layer(tmp_path / "in", layer, dynamic)
    right = oracle.run(tmp_path / "in", [("forward", inputs)], trace=None)[0]
    cases = tmp_path / "cases.bpte"
    build(tmp_path / "in/model.pte", [MethodTestSuite("forward", [MethodTestCase(inputs, right)])], cases)
    checked = verify(cases, device="qemu:max", atol=0.05)

    assert etscope.bisect(tmp_path / "in", device="qemu:cortex-a76").attrs["verdict"] == "match"
    found = etscope.bisect(tmp_path / "in", device="qemu:max", folder=tmp_path / "out").attrs
    assert found["verdict"] == ("match" if checked.passed else "diverged")
    if checked.passed:
        return
    assert f"etscope bisect {cases} --device qemu:max`" in checked.notes[-1]
    assert [fault["module"] for fault in found["faults"]] == [f"steps.{layer}"] and found["probes"] <= 10
    repro = tmp_path / "out/repro.bpte"
    assert len(read_program(Bundle(repro).program).methods["forward"].instructions) == 1
    assert repro.stat().st_size < 64 * 64 * 3
    cli("verify", repro, "--device", "qemu:max", status=1)
    cli("verify", repro, "--device", "qemu:cortex-a76")

    cli("run", tmp_path / "in", "--device", "qemu:max", "--tensors", "all", "--runs", 1, "-o", tmp_path / "run")
    assert f"`etscope bisect {tmp_path / 'run'} --device qemu:max`" in cli("numerics", tmp_path / "run", status=1).out


def test_an_early_doubt_does_not_end_the_search_of_a_stateful_method():
    def calls(status, count):
        return [SimpleNamespace(judgement=SimpleNamespace(status=status, is_bad=False))] * count

    whole = calls(ProbeStatus.MATCH, 1) + calls(ProbeStatus.UNCERTAIN, 19)
    assert session._calls_to_search(whole, has_state=True) == [0, 1, 16, 17, 18, 19]
