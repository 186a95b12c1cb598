"""The KV cache and tied weights, in programs that ExecuTorch exports."""

import copy

import pytest
import torch
from torch import nn

from etscope import Inspector
from tests import oracle

pytestmark = pytest.mark.torch

WORDS, WIDTH = 96, 32
TABLE_BYTES = WORDS * WIDTH * 4
TOKENS = (torch.tensor([[1, 2, 3]]),)


class Tiny(nn.Module):
    def __init__(self, tied):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.head = nn.Linear(WIDTH, WORDS, bias=False)
        if tied:
            self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.embed(tokens).tanh())


class Transposed(Tiny):
    def __init__(self):
        super().__init__(tied=True)
        self.columns = nn.Parameter(self.embed.weight.detach().T.contiguous())

    def forward(self, tokens):
        return self.embed(tokens)[0].tanh() @ self.columns


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(4, 4)
        for name, rows in {"key_cache_0": 8, "steps": 1, "value_cache_0": 8}.items():
            self.register_buffer(name, torch.zeros(rows, 4))

    def forward(self, x):
        return self.project(self.key_cache_0.add_(x) * self.value_cache_0.add_(x) * self.steps.add_(1))


def kinds(folder, model, inputs=TOKENS, **lowering):
    oracle.export(folder, {"forward": (model.eval(), inputs)}, **lowering)
    return Inspector.open(folder).memory("kind")


def size(table, kind):
    return table[table["kind"] == kind]["bytes"].sum()


def test_tied_weights_that_are_stored_once_are_no_finding(tmp_path):
    table = kinds(tmp_path, Tiny(tied=True))
    assert size(table, "weights") == TABLE_BYTES
    assert table.attrs["tied_weights"] == []


def test_a_copy_in_a_delegate_is_found_with_or_without_the_record(tmp_path):
    table = kinds(tmp_path, Tiny(tied=True), xnnpack=True)
    assert size(table, "weights") == 2 * TABLE_BYTES
    (tied,) = table.attrs["tied_weights"]
    both = {"method": "forward", "bytes": TABLE_BYTES}
    assert tied["embedding"] == both | {"module": "embed", "stored_in": "constants"}
    assert tied["output_layer"] == both | {"module": "head", "stored_in": "XnnpackBackend"}
    assert len(Inspector.open(tmp_path / "model.pte").memory("kind").attrs["tied_weights"]) == 1


def test_a_transposed_copy_is_found(tmp_path):
    (tied,) = kinds(tmp_path, Transposed()).attrs["tied_weights"]
    assert "sampled rows agree" in tied["evidence"]


@pytest.mark.parametrize("tied", [True, False])
def test_copies_in_two_4_bit_formats_are_found_only_if_they_agree(tmp_path, tied):
    from executorch.examples.models.llama.source_transformation.quantize import EmbeddingQuantHandler
    from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerGroup, quantize_
    from torchao.utils import unwrap_tensor_subclass

    model = Tiny(tied)
    model.head = copy.deepcopy(model.head)
    model = EmbeddingQuantHandler(model, bitwidth=4, group_size=16, packed=True).quantized_model()
    quantize_(model, Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int4, weight_granularity=PerGroup(32)))
    table = kinds(tmp_path, unwrap_tensor_subclass(model), xnnpack=True)
    assert TABLE_BYTES // 4 < size(table, "weights") < TABLE_BYTES // 2
    assert len(table.attrs["tied_weights"]) == tied


def test_a_copy_that_was_trained_apart_is_not_tied(tmp_path):
    model = Tiny(tied=False)
    model.head.weight.data = model.embed.weight.data + 0.1 * torch.randn(WORDS, WIDTH)
    assert kinds(tmp_path, model, xnnpack=True).attrs["tied_weights"] == []


def test_the_cache_is_told_from_other_state_by_name(tmp_path):
    table = kinds(tmp_path, Cached(), (torch.ones(1, 4),))
    assert size(table, "state") == (8 + 1 + 8) * 4 * 4
    assert table.attrs["kv_cache_bytes"] == (8 + 8) * 4 * 4
    assert "key_cache_* and value_cache_*" in table.attrs["notes"][0]


@pytest.mark.parametrize("shares", [True, False])
def test_what_methods_share_counts_once(tmp_path, shares):
    from executorch.exir.passes import MemoryPlanningPass

    model = Cached()
    methods = {name: (model, (torch.ones(1, 4),)) for name in ("prefill", "decode")}
    planning = MemoryPlanningPass(share_mutable_buffers=shares)
    oracle.export(tmp_path, methods, xnnpack=True, memory_planning_pass=planning, constant_methods={"get_length": 8})
    table = Inspector.open(tmp_path).memory("kind")
    assert set(table["method"]) == {"prefill", "decode"}
    assert table.attrs["kv_cache_bytes"] == (8 + 8) * 4 * 4 * (1 if shares else 2)
    assert size(table, "weights") == Inspector.open(tmp_path).memory("kind", method="prefill")["bytes"][0]
    assert any("of weights, which count once" in note for note in table.attrs["notes"])
