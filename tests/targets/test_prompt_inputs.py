"""`run --prompt` must tell a position from an attention mask."""

import pytest
import torch

from etscope.capture.calls import read_calls
from tests import oracle

pytestmark = pytest.mark.torch


class Masked(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(9, 9)

    def forward(self, tokens, attention_mask):
        return self.table(tokens) * attention_mask.unsqueeze(-1)


class Placed(Masked):
    def forward(self, tokens, position_ids):
        return self.table(tokens) + self.table(position_ids)


def exported(folder, model):
    oracle.export(folder, {"forward": (model.eval(), (torch.ones(1, 3, dtype=int), torch.ones(1, 3, dtype=int)))})
    return folder


def test_a_mask_is_not_fed_positions(cli, tmp_path):
    flags = ["--prompt", "5,6,7", "--steps", 0, "-o", tmp_path / "capture"]
    assert "int64[1,3]" in cli("run", exported(tmp_path / "program", Masked()), *flags, status=2).err


def test_a_position_with_a_batch_is_known_by_its_name(cli, tmp_path):
    cli("run", exported(tmp_path / "program", Placed()), "--prompt", "5,6,7", "--steps", 0, "-o", tmp_path / "capture")
    tokens, positions = read_calls(tmp_path / "capture/calls.npz")[0].inputs
    assert (tokens.numpy().tolist(), positions.numpy().tolist()) == ([[5, 6, 7]], [[0, 1, 2]])
