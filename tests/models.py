"""Small models that between them use what real ones do."""

import torch
from torch import nn


class Bottleneck(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.squeeze = nn.Conv2d(width, width // 2, 1)
        self.spread = nn.Conv2d(width // 2, width, 3, padding=1)
        self.norm = nn.BatchNorm2d(width)
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        y = self.squeeze(x).relu()
        return (x + self.norm(self.spread(y))).relu()


class ConvNet(nn.Module):
    def __init__(self, width=12, depth=2):
        super().__init__()
        self.entry = nn.Conv2d(3, width, 3, padding=1)
        self.stages = nn.Sequential(*(Bottleneck(width) for _ in range(depth)))
        self.smooth = nn.Conv2d(width, width, 3, groups=width)
        self.classify = nn.Linear(width, 7)

    def forward(self, image):
        features = self.stages(nn.functional.max_pool2d(self.entry(image), 2))
        return self.classify(self.smooth(features).mean((2, 3)))


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 3 * width), nn.GELU(), nn.Linear(3 * width, width))

    def forward(self, x):
        heads = [project(x).unflatten(-1, (2, -1)).transpose(1, 2) for project in (self.query, self.key, self.value)]
        x = x + nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        return x + self.mlp(self.norm(x))


class Encoder(nn.Module):
    def __init__(self, width=16, depth=2):
        super().__init__()
        self.tokens = nn.Embedding(40, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))
        self.score = nn.Linear(width, 5)

    def forward(self, ids):
        return self.score(self.blocks(self.tokens(ids)))


class Chain(nn.Module):
    def __init__(self, widths):
        super().__init__()
        self.steps = nn.ModuleList(nn.Linear(a, b) for a, b in zip(widths, widths[1:], strict=False))

    def forward(self, x):
        for step in self.steps:
            x = step(x).tanh()
        return x


class Either(nn.Module):
    def forward(self, x):
        return torch.cond(x.mean() > 0, lambda t: t.exp() - t, lambda t: t.abs().sqrt(), (x,))


class EachRow(nn.Module):
    def forward(self, rows, scale):
        return torch._higher_order_ops.map(lambda row, factor: (row * factor).sigmoid(), rows, scale)


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.write = nn.Linear(6, 6)
        self.register_buffer("slots", torch.zeros(5, 6))

    def forward(self, x, slot):
        self.slots.index_copy_(0, slot, self.write(x))
        return self.slots.sum(0, keepdim=True) * x


class Root(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(6, 6)

    def forward(self, x):
        return self.mix(x).sqrt().tanh()


class Function(nn.Module):
    """A function, or a function of some layers, as a module."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def conv_net(**sizes):
    return ConvNet(**sizes).eval(), (torch.randn(1, 3, 16, 16),)


def encoder(**sizes):
    return Encoder(**sizes).eval(), (torch.randint(40, (1, 6)),)


def chain(*widths, batch=2):
    return Chain(widths).eval(), (torch.randn(batch, widths[0]),)


def int4_chain():
    """Groupwise int4 weights with dynamic int8 activations, as language models ship."""
    from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerGroup, quantize_

    model, inputs = chain(64, 64, 32)
    quantize_(model, Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int4, weight_granularity=PerGroup(32)))
    return model, inputs
