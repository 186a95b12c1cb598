"""Models in which shapes alone cannot tell the layers apart."""

import torch
from torch import nn


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv1 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.relu1 = nn.ReLU()
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.relu2 = nn.ReLU()

    def forward(self, x):
        return self.relu2(x + self.bn2(self.conv2(self.relu1(self.bn1(self.conv1(x))))))


def residual(blocks=2, width=4):
    stem = nn.Conv2d(3, width, 3, padding=1)
    return nn.Sequential(stem, *(Residual(width) for _ in range(blocks))).eval(), (torch.randn(1, 3, 8, 8),)


class Branches(nn.Module):
    """Equal branches that run in another order than the source's; `left` and `right` differ in nothing but that."""

    def __init__(self):
        super().__init__()
        self.deep = nn.Sequential(nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1))
        self.shallow = nn.Conv2d(4, 4, 1)
        self.merge = nn.Conv2d(8, 4, 1)
        self.left = nn.Linear(6, 6)
        self.right = nn.Linear(6, 6)

    def forward(self, x):
        deep = self.deep(x)
        merged = self.merge(torch.cat([self.shallow(x), deep], 1))
        merged = torch.atan(merged)  # Vulkan lacks it, so there are two delegate calls.
        right = self.right(merged)
        return self.left(merged), right


def branches():
    return Branches().eval(), (torch.randn(1, 4, 6, 6),)


class Heads(nn.Module):
    """Equal layers on equal slices, called in another order than they are defined or joined in."""

    def __init__(self):
        super().__init__()
        self.spread = nn.Linear(8, 24)
        self.heads = nn.ModuleList(nn.Sequential(nn.Linear(8, 8), nn.GELU()) for _ in range(3))
        self.norms = nn.ModuleList(nn.RMSNorm(8) for _ in range(2))  # Vulkan takes only a part of each.

    def forward(self, x):
        parts = self.spread(x).chunk(3, -1)
        last, first, middle = (self.heads[number](parts[number]) for number in (2, 0, 1))
        return torch.cat([self.norms[1](first), self.norms[0](middle), last], 1)


def heads():
    return Heads().eval(), (torch.randn(2, 5, 8),)
