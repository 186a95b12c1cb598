"""The model of docs/walk-through.md: it finds storms in a map of air pressure, in pascals."""

import torch
from torch import nn
from torch.nn import functional as F

SEA_LEVEL = 101_325


class Before(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.GroupNorm(1, 1)
        self.stem = nn.Conv2d(1, 32, 3, padding=1)
        self.smooth = nn.AvgPool2d(5, stride=1, padding=2)
        self.head = nn.Conv2d(32, 2, 1)

    def forward(self, pressure):
        x = self.norm(pressure)
        x = self.stem(x).relu()
        return self.head(self.smooth(x))


class After(Before):
    def __init__(self):
        super().__init__()
        self.smooth = nn.AvgPool2d(5, stride=1)

    def forward(self, pressure):
        x = self.norm(pressure - SEA_LEVEL)
        x = self.stem(x).relu()
        return self.head(self.smooth(F.pad(x, [2, 2, 2, 2])))


def before():
    torch.manual_seed(0)
    return Before().eval(), (SEA_LEVEL + 50 * torch.randn(1, 1, 64, 64),)


def after():
    torch.manual_seed(0)
    return After().eval(), (SEA_LEVEL + 50 * torch.randn(1, 1, 64, 64),)
