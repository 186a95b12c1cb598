"""Language models through whole commands, on both runtimes."""

import numpy as np
import pytest
import torch
from torch import nn

import etscope
from etscope import Inspector
from etscope.bundled_program import MethodTestCase, MethodTestSuite, build
from tests import processes
from tests.stored import stored

pytestmark = pytest.mark.torch
RUNTIMES = ["reference", "executorch"]
CAPACITY = 8


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        import executorch.extension.llm.custom_ops.custom_ops  # noqa: F401

        self.project = nn.Linear(8, 24)
        self.register_buffer("keys", torch.zeros(1, CAPACITY, 2, 4))
        self.register_buffer("values", torch.zeros(1, CAPACITY, 2, 4))

    def forward(self, x, position):
        start = position[0].item()
        torch._check(start >= 0)
        query, key, value = self.project(x).view(1, -1, 3, 2, 4).unbind(2)
        torch.ops.llama.update_cache(key, self.keys, start)
        torch.ops.llama.update_cache(value, self.values, start)
        return torch.ops.llama.custom_sdpa(query, self.keys, self.values, start, None, 0.0, True)


class CrossAttention(nn.Module):
    """As a Whisper export has it: the encoder's result is projected in the first step only."""

    def __init__(self):
        super().__init__()
        import executorch.extension.llm.custom_ops.custom_ops  # noqa: F401

        self.register_buffer("cache", torch.zeros(1, 2, 3, 4))

    def forward(self, encoded, is_first):
        def fill(encoded, cache):
            return torch.ops.executorch.update_cross_attn_cache(encoded * 2, cache)

        def reuse(encoded, cache):
            return torch.ops.executorch.alias(cache, cache)[0]

        return torch.cond(is_first, fill, reuse, (encoded, self.cache))


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_profile_and_run_a_prompt_that_fills_the_cache(tmp_path, cli, runtime):
    inputs = torch.randn(1, CAPACITY, 8), torch.tensor([0])
    inspector = etscope.profile(Decoder().eval(), inputs, runtime=runtime, runs=2, tensors="all", folder=tmp_path)
    assert inspector.numerics().attrs["verdict"] == "match"
    updates = inspector.table().query("op == 'update_cache'")
    assert updates["source"].nunique() == 2

    cli("run", tmp_path / "model.pte", "--runtime", runtime, "--runs", 1, "-o", tmp_path / "again")
    with np.load(tmp_path / "again/calls.npz") as calls:
        assert calls["0/forward/in1"].tolist() == [0]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_an_export_llm_program_runs_without_inputs(tmp_path, cli, runtime):
    cli("run", stored("llama") / "model.pte", "--runtime", runtime, "--runs", 1, "-o", tmp_path)
    rows = Inspector.open(tmp_path).table()
    assert set(rows["method"]) == {"forward"}
    assert len(rows.query("op == 'custom_sdpa'")) == 2


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_generation_verifies(tmp_path, cli, runtime):
    with np.load(stored("llama") / "calls.npz") as calls:
        steps = [
            [torch.from_numpy(calls[f"{run}/forward/{key}"]) for key in ("in0", "in1", "out0")] for run in range(4)
        ]
    cases = [MethodTestCase(step[:2], step[2:]) for step in steps]
    build(stored("llama") / "model.pte", [MethodTestSuite("forward", cases)], tmp_path / "llama.bpte")
    command = "verify", tmp_path / "llama.bpte", "--runtime", runtime, "--atol", 0.02
    cli(*command)
    cli(*command, "--reset-state", status=1)  # The later steps need the cache.


def test_the_cross_attention_cache_is_state(tmp_path, cli):
    encoded = torch.randn(1, 2, 3, 4)
    calls = [(encoded, torch.tensor(True)), (encoded + 1, torch.tensor(False))]
    etscope.export.lower(CrossAttention(), calls[0]).save(tmp_path)
    method = etscope.runtime.load(tmp_path / "model.pte").load_method()
    for inputs in calls:
        assert torch.equal(method.execute(inputs)[0], encoded * 2)

    saved = {f"{run}/forward/in{place}": each for run, call in enumerate(calls) for place, each in enumerate(call)}
    np.savez(tmp_path / "inputs.npz", **saved)
    flags = "--runtime", "reference", "--tensors", "all", "--runs", 1
    cli("run", tmp_path, "--inputs", tmp_path / "inputs.npz", *flags, "-o", tmp_path / "run")
    assert Inspector.open(tmp_path / "run").numerics().attrs["verdict"] == "match"


def test_the_wheels_kernel_libraries_need_no_import_by_the_caller(tmp_path):
    code = """
import atexit, sys
from etscope.cli.main import main
atexit.register(lambda: print("executorch" in sys.modules))
main(["run", sys.argv[1], "--runtime", "executorch", "--runs", "1", "-o", sys.argv[2]])
"""
    done = processes.python(code, stored("llama"), tmp_path)
    assert done.returncode == 0 and done.stdout.endswith("False\n")


def test_the_layers_of_a_quantized_cache_are_its_own():
    class Cache(nn.Module):
        def forward(self, x):
            ops = torch.ops.quantized_decomposed
            scales, zero_points = ops.choose_qparams_per_token_asymmetric(x, torch.int8)
            return ops.quantize_per_token(x, scales, zero_points, -128, 127, torch.int8), scales + 1

    import torch.ao.quantization.fx._decomposed

    rows = etscope.profile(nn.Sequential(nn.Tanh(), Cache()), (torch.randn(2, 4),), runs=1).table()
    quantizing = rows[rows["op"].str.contains("per_token", na=False)]
    assert quantizing["module"].tolist() == ["1", "1"]
    assert quantizing["source"].nunique() == 2


def test_the_look_alike_rebuilds_a_graph_with_cache_updates():
    import executorch.extension.llm.custom_ops.custom_ops  # noqa: F401

    from etscope.devtools import parse_etrecord

    nodes = parse_etrecord(str(stored("llama") / "model.etrecord")).edge_dialect_program.graph.nodes
    wrapped = [node.args[0] for node in nodes if node.target is torch.ops.higher_order.auto_functionalized_v2]
    assert wrapped == [torch.ops.llama.update_cache.default] * 4
