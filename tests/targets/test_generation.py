"""`etscope run --prompt`, against greedy decoding in eager PyTorch."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from etscope import Inspector
from tests import oracle
from tests.machines import needs_qemu

pytestmark = pytest.mark.torch

WIDTH, WORDS, POSITIONS = 16, 50, 24
PROMPT = [3, 41, 7, 7, 19, 2, 30]


class Decoder(nn.Module):
    """One causal attention layer over a cache. With `heard`, it also attends to an encoder's output."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(POSITIONS, WIDTH)
        self.query, self.head = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WORDS)
        self.register_buffer("cache", torch.zeros(POSITIONS, WIDTH))
        self.requires_grad_(False)

    def forward(self, tokens, positions, heard=None):
        x = self.words(tokens[0]) + self.places(positions)
        self.cache.index_put_((positions,), x)
        is_later = torch.arange(POSITIONS) > positions[:, None]
        x = x + 3 * (self.query(x) @ self.cache.T).masked_fill(is_later, -1e9).softmax(-1) @ self.cache
        if heard is not None:
            x = x + 3 * (x @ heard.T).softmax(-1) @ heard
        return self.head(x)[None]


def greedy(model, steps, *heard):
    model, tokens = copy.deepcopy(model), list(PROMPT)
    for _ in range(steps + 1):  # From the whole text each time, which needs nothing of the cache.
        tokens.append(int(model(torch.tensor([tokens]), torch.arange(len(tokens)), *heard)[0, -1].argmax()))
    return tokens[len(PROMPT) :]


def example(length):
    return torch.zeros(1, length, dtype=torch.long), torch.arange(length)


def generated(cli, folder, out, *flags):
    cli("run", folder, "--prompt", str(PROMPT), "--steps", 5, "--runs", 1, "--warmup", 0, "-o", out, *flags)
    note = next(note for note in Inspector.open(out).notes if note.startswith("Greedy"))
    return [int(word) for word in note.rstrip(".").split("tokens ")[1].split(", ")]


@pytest.fixture(scope="module")
def dynamic(tmp_path_factory):
    """It takes up to four tokens at once, so the prompt goes in two chunks."""
    torch.manual_seed(0)
    folder, model, length = tmp_path_factory.mktemp("decoder"), Decoder(), torch.export.Dim("length", max=4)
    oracle.export(
        folder,
        {"forward": (copy.deepcopy(model), example(3))},
        dynamic_shapes={"forward": ({1: length}, {0: length})},
        constant_methods={"get_max_context_len": POSITIONS},
    )
    return folder, model


@pytest.mark.parametrize(
    "place", ["--runtime=reference", "--runtime=executorch", pytest.param("--device=qemu", marks=needs_qemu)]
)
def test_each_steps_token_and_position_are_fed_back(cli, dynamic, tmp_path, place):
    folder, model = dynamic
    expected = greedy(model, 5)
    assert generated(cli, folder, tmp_path, place) == expected and len(set(expected)) > 1
    calls = np.load(tmp_path / "calls.npz")
    assert [calls[f"{run}/forward/in0"][0].tolist() for run in range(3)] == [PROMPT[:4], PROMPT[4:], expected[:1]]
    assert calls["6/forward/in1"].tolist() == [11]
    table = Inspector.open(tmp_path).numerics()
    assert table.attrs["verdict"] == "match" and table.dropna(subset="top1_agreement")["run"].nunique() == 7


def test_an_encoders_output_reaches_its_decoder(cli, tmp_path):
    encoder, decoder, sound = nn.Linear(5, WIDTH).requires_grad_(False), Decoder(), torch.randn(6, 5)
    methods = {"encoder": (encoder, (sound,)), "decoder": (copy.deepcopy(decoder), (*example(1), encoder(sound)))}
    oracle.export(tmp_path / "in", methods, xnnpack=True)
    np.save(tmp_path / "sound.npy", 3 * sound)
    flags = "--inputs", tmp_path / "sound.npy", "--runtime", "executorch"
    assert generated(cli, tmp_path / "in", tmp_path / "out", *flags) == greedy(decoder, 5, encoder(3 * sound))
    assert Inspector.open(tmp_path / "out").numerics().attrs["verdict"] == "match"
    phases = Inspector.open(tmp_path / "out").table("phase")
    assert phases[["phase", "runs"]].values.tolist() == [["encode", 1], ["prefill", len(PROMPT)], ["decode", 5]]


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--prompt", "1,2", "--steps", 23], "need 25 positions, and its cache has 24"),
        (["--prompt", "hello"], "not a list of token ids"),
        (["--steps", 2], "no prompt"),
        (["--prompt", WORDS, "--steps", 1], "words"),
    ],
)
def test_what_cannot_be_generated_is_refused(cli, dynamic, tmp_path, flags, message):
    assert message in cli("run", dynamic[0], *flags, "-o", tmp_path / "out", status=2).err


def test_a_program_that_takes_no_tokens_is_refused(cli, real, tmp_path):
    assert "token ids" in cli("run", real("chain").folder, "--prompt", "1", "-o", tmp_path, status=2).err
