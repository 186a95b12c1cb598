"""A small keyword spotter: convolutions over a spectrogram, one attention block, and a classifier."""

import torch
from torch import nn


class SeparableBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.pointwise = nn.Conv2d(width, width, 1)
        self.norm = nn.BatchNorm2d(width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        mixed = self.pointwise(self.depthwise(x))
        return x + torch.relu(self.norm(mixed))


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = self.qkv(self.norm(x)).chunk(3, dim=-1)
        weights = (query @ key.transpose(1, 2)).softmax(-1)
        return x + weights @ value


class KeywordSpotter(nn.Module):
    def __init__(self, width: int = 32, words: int = 12) -> None:
        super().__init__()
        self.stem = nn.Conv2d(1, width, 5, stride=2, padding=2)
        self.stem_norm = nn.GroupNorm(4, width)
        self.blocks = nn.Sequential(SeparableBlock(width), SeparableBlock(width))
        self.attention = Attention(width)
        self.head = nn.Linear(width, words)

    def forward(self, spectrogram: torch.Tensor) -> torch.Tensor:
        x = self.stem_norm(self.stem(spectrogram))
        x = self.blocks(torch.relu(x))
        frames = self.attention(x.mean(2).transpose(1, 2))
        return self.head(frames.mean(1))


def make() -> tuple[nn.Module, tuple[torch.Tensor]]:
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return KeywordSpotter().eval(), (torch.randn(1, 1, 40, 96),)
