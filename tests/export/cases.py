"""Small models that cover the exporter's ops. Each case gives a model and its example inputs."""

import torch
from torch import nn
from torch.nn import functional

from tests import models
from tests.models import Function


def image(channels=4):
    return (torch.randn(2, channels, 8, 8),)


CASES = {
    "conv": models.conv_net,
    "encoder": models.encoder,
    "scalars": lambda: (
        Function(
            lambda x: (
                (2 - x) * 3 / 4 + 1,
                x**2,
                x > 0.5,
                x.long() // 2,
                x.clamp(0, 1),
                torch.where(x > 0, x, 0.0),
                x % 2,
            )
        ),
        image(),
    ),
    "norms": lambda: (Function(lambda x: (x.norm(dim=1), nn.functional.normalize(x))), image()),
    "views": lambda: (
        Function(lambda x: (*x.split(2, 1), x[:, 1], x.flatten(1).T, x.unbind(0)[1].expand(3, 4, 8, 8), x.flip(1), x)),
        image(),
    ),
    "reductions": lambda: (
        Function(lambda x: (x.sum(), x.mean(1), *x.max(2), x.argmin(1), x.var(1), x.cumsum(0), *x.topk(2), x.mean())),
        image(),
    ),
    "factories": lambda: (
        Function(lambda x: x + torch.arange(8) + torch.ones(8, 8).tril() + torch.zeros_like(x) + torch.tensor([2.0])),
        image(),
    ),
    "vision": lambda: (
        nn.Sequential(
            nn.GroupNorm(2, 4),
            nn.SiLU(),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            nn.ConvTranspose2d(4, 3, 2),
            nn.ReflectionPad2d(1),
            nn.AvgPool2d(2),
            nn.AdaptiveAvgPool2d(1),
        ),
        image(),
    ),
    "channels_last": lambda: (
        nn.Sequential(nn.Conv2d(4, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()).to(memory_format=torch.channels_last),
        image(),
    ),
    "indexing": lambda: (
        Function(
            lambda x, i: (x[:, i], x.gather(1, i.view(1, 2, 1, 1)), functional.pad(x, (1, 2)), torch.cat([x, x], 1))
        ),
        (*image(), torch.tensor([3, 0])),
    ),
    "lstm": lambda: (nn.LSTM(4, 3), (torch.randn(3, 1, 4),)),
    "library_layer": lambda: (nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), (torch.randn(1, 5, 8),)),
}
