"""Phases of other kinds of language model, exported and run by real ExecuTorch."""

import pytest
import torch
from torch import nn

import etscope
from tests import oracle

pytestmark = pytest.mark.torch

WIDTH = 8
CONTEXT = 16


class Decoder(nn.Module):
    """With Whisper's inputs: the token, what the encoder made, and the position."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, WIDTH).requires_grad_(False)
        self.register_buffer("keys", torch.zeros(CONTEXT, WIDTH))

    def forward(self, decoder_input_ids, encoder_hidden_states, cache_position):
        x = self.embed(decoder_input_ids)[0]
        self.keys.index_copy_(0, cache_position, x)
        return x @ self.keys.T @ self.keys + encoder_hidden_states.mean(1)


def step(tokens, position):
    return torch.ones(1, tokens, dtype=torch.long), torch.ones(1, 5, WIDTH), torch.arange(position, position + tokens)


def phases(inspector):
    return inspector.table("phase")[["method", "phase", "runs", "tokens", "attribution"]].fillna(0).values.tolist()


def test_an_encoder_and_a_decoder(tmp_path):
    audio = (torch.ones(1, 5, WIDTH),)
    methods = {"encoder": (nn.Linear(WIDTH, WIDTH), audio), "text_decoder": (Decoder(), step(1, 0))}
    oracle.export(tmp_path, methods, constant_methods={"get_max_seq_len": CONTEXT, "get_eos_id": 2})
    calls = [("get_max_seq_len", ()), ("get_eos_id", ()), ("encoder", audio)]
    oracle.run(tmp_path, calls + [("text_decoder", step(1, position)) for position in range(4)])
    expected = [["encoder", "encode", 1, 0, "method"], ["text_decoder", "decode", 4, 4, "shapes"]]
    inspector = etscope.Inspector.open(tmp_path)
    assert phases(inspector) == expected
    assert not any("told apart" in note for note in inspector.notes)
    assert phases(etscope.Inspector.open(tmp_path, run_methods="encoder,text_decoder*")) == expected
    (tmp_path / "model.etrecord").unlink()
    assert phases(etscope.Inspector.open(tmp_path)) == expected


def test_a_method_for_each_phase(tmp_path):
    oracle.export(tmp_path, {"prefill": (Decoder(), step(6, 0)), "decode": (Decoder(), step(1, 6))})
    oracle.run(tmp_path, [("prefill", step(6, 0)), ("decode", step(1, 6)), ("decode", step(1, 7))])
    inspector = etscope.Inspector.open(tmp_path, run_methods="prefill,decode*")
    assert phases(inspector) == [["prefill", "prefill", 1, 6, "method"], ["decode", "decode", 2, 2, "method"]]


def test_a_model_that_embeds_tokens_and_keeps_no_cache_has_none(tmp_path):
    tokens = torch.ones(1, 6, dtype=torch.long)
    length = ({1: torch.export.Dim("length", max=CONTEXT)},)
    oracle.export(tmp_path, {"forward": (nn.Embedding(20, WIDTH), (tokens,))}, dynamic_shapes={"forward": length})
    oracle.run(tmp_path, [("forward", (tokens,)), ("forward", (tokens[:, :1],))], debug_bytes=1 << 16)
    assert etscope.Inspector.open(tmp_path).phases == []
