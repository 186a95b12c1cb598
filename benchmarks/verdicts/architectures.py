"""Tiny models whose shapes and layers are drawn from `random`, and whose weights are drawn from torch."""

import math
import random
from dataclasses import dataclass
from typing import Any

import torch
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch import nn
from torch.nn import functional

WIDTH = 32  # One group of 4-bit weights.
ACTIVATIONS = [nn.ReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.Hardswish, nn.Sigmoid, nn.LeakyReLU, nn.ELU, nn.ReLU6]


@dataclass(frozen=True)
class Change:
    """Another function of the same shapes: `owner.attribute = value`, which first shows in `layer`."""

    kind: str
    layer: str
    owner: str
    attribute: str
    value: Any


class Architecture(nn.Module):
    shape = (4, WIDTH)

    def inputs(self):
        return (torch.randn(self.shape),)

    def calls(self):
        """One session of an application."""
        return [("forward", self.inputs()) for _ in range(random.choice([1, 1, 2, 3]))]

    def methods(self):
        return {"forward": self}

    def export_options(self):
        return {}

    def changes(self):
        return []


def _activation(other_than=None):
    return random.choice([kind for kind in ACTIVATIONS if not isinstance(other_than, kind)])()


def _trained(norm):
    """A norm's weights start as ones and zeros, which would hide faults."""
    for tensor in norm.state_dict().values():
        if tensor.is_floating_point():
            tensor.add_(torch.rand_like(tensor) / 2)
    return norm


def _other_activation(model, layer):
    return Change("another activation", layer, "", layer, _activation(model.get_submodule(layer)))


class ConvNet(Architecture):
    def __init__(self):
        super().__init__()
        width, side = random.choice([4, 8]), random.choice([8, 12])
        self.shape = (random.choice([1, 2]), 3, side, side)
        self.pad, self.stem = nn.ZeroPad2d(1), nn.Conv2d(3, width, 3)
        self.norm = _trained(random.choice([nn.BatchNorm2d(width), nn.GroupNorm(2, width), nn.Identity()]))
        self.act = _activation()
        self.block = nn.Conv2d(width, width, 3, padding=1, groups=random.choice([1, width]))
        self.pool = random.choice([nn.MaxPool2d(2), nn.AvgPool2d(2)])
        self.down = nn.Conv2d(width, width, 2, stride=2)
        self.head = nn.Linear(width, 10)

    def forward(self, image):
        x = self.act(self.norm(self.stem(self.pad(image))))
        x = self.pool(x + self.block(x).relu())
        return self.head(self.down(x).mean((2, 3)))

    def changes(self):
        return [
            _other_activation(self, "act"),
            Change("another padding", "pad", "pad", "padding", (2, 0, 2, 0)),
            Change("another stride", "pool", "", "pool", type(self.pool)(self.shape[-1] // 2 + 1, stride=1)),
        ]


class Segmenter(Architecture):
    shape = (1, 3, 8, 8)

    def __init__(self):
        super().__init__()
        self.down, self.act = nn.Conv2d(3, 6, 3, stride=2, padding=1), _activation()
        self.up = random.choice([nn.ConvTranspose2d(6, 6, 2, stride=2), nn.Upsample(scale_factor=2, mode="bilinear")])
        self.head = nn.Conv2d(9, 4, 1)

    def forward(self, image):
        return self.head(torch.cat([self.up(self.act(self.down(image))), image], 1))

    def changes(self):
        return [_other_activation(self, "act")]


class ChannelsLast(Architecture):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 6, 3, padding=1), nn.Conv2d(6, 4, random.choice([1, 3]))

    def inputs(self):
        return (torch.randn(1, 3, 6, 8).to(memory_format=torch.channels_last),)

    def forward(self, image):
        return self.second(self.first(image).relu())


class Mlp(Architecture):
    def __init__(self):
        super().__init__()
        self.shape = random.choice([(1, WIDTH), (6, WIDTH), (2, 3, WIDTH)])
        self.first, self.second, self.head = (nn.Linear(WIDTH, size) for size in (WIDTH, WIDTH, 12))
        self.act, self.norm = _activation(), _trained(nn.LayerNorm(WIDTH))
        self.last = random.choice([nn.Identity(), nn.Softmax(-1), nn.LogSoftmax(-1), nn.Sigmoid()])

    def forward(self, x):
        return self.last(self.head(self.norm(x + self.second(self.act(self.first(x))))))

    def changes(self):
        return [_other_activation(self, "act"), Change("another eps", "norm", "norm", "eps", 0.1)]


class DynamicBatch(Mlp):
    def inputs(self):
        return (torch.randn(random.randint(2, 8), WIDTH),)

    def export_options(self):
        return {"dynamic_shapes": {"forward": ({0: torch.export.Dim("batch", min=2, max=8)},)}}


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.scale, self.dim, self.masked = WIDTH**-0.5, -1, True

    def forward(self, x, mask):
        scores = self.query(x) @ self.key(x).transpose(1, 2) * self.scale
        return (scores + mask if self.masked else scores + mask.clamp(min=0)).softmax(self.dim) @ self.value(x)


class Transformer(Architecture):
    TOKENS, VOCABULARY = 6, 40

    def __init__(self):
        super().__init__()
        self.mask_value = random.choice([torch.finfo(torch.float32).min, -1e9, -1e4, -math.inf])
        self.embedding, self.attention = nn.Embedding(self.VOCABULARY, WIDTH), Attention()
        self.norm, self.head = _trained(nn.LayerNorm(WIDTH)), nn.Linear(WIDTH, self.VOCABULARY)

    def inputs(self):
        mask = torch.full((self.TOKENS, self.TOKENS), self.mask_value).triu(1)
        return torch.randint(self.VOCABULARY, (1, self.TOKENS)), mask

    def forward(self, tokens, mask):
        x = self.embedding(tokens)
        return self.head(self.norm(x + self.attention(x, mask)))

    def changes(self):
        return [
            Change("missing mask", "attention", "attention", "masked", False),
            Change("missing scale", "attention", "attention", "scale", 0.999),  # Exactly 1 would drop the op.
            Change("another dim", "attention", "attention", "dim", -2),
        ]


class FusedAttention(Architecture):
    shape = (1, 5, WIDTH)

    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        query, key, value = self.qkv(x).view(1, 5, 6, WIDTH // 2).transpose(1, 2).chunk(3, 1)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.out(mixed.transpose(1, 2).reshape(self.shape))


class BannedTokens(Architecture):
    """The mask's values reach the output."""

    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 20)
        self.register_buffer("banned", torch.arange(20) % 3 == 0)
        self.mask_value = random.choice([-math.inf, -1e9, -1e4])

    def forward(self, x):
        value = max(self.mask_value, torch.finfo(x.dtype).min)
        return self.head(self.body(x).tanh()).masked_fill(self.banned, value)


class Recurrent(Architecture):
    def __init__(self):
        super().__init__()
        self.cell, self.head = random.choice([nn.GRU, nn.LSTM, nn.RNN])(6, 8), nn.Linear(8, 5)
        self.shape = (2, 2, 6)

    def forward(self, x):
        steps, state = self.cell(x)
        return self.head(steps), state


class Stateful(Architecture):
    """A running state, which starts at zero, or at values that the export is told to keep."""

    def __init__(self):
        super().__init__()
        self.first, self.head = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 8)
        self.register_buffer("state", random.choice([torch.zeros, torch.randn])(self.shape))

    def calls(self):
        return [("forward", self.inputs()) for _ in range(random.randint(2, 5))]

    def export_options(self):
        return {"passes": [InitializedMutableBufferPass(["state"])]} if self.state.any() else {}

    def forward(self, x):
        self.state.copy_((0.8 * self.state + self.first(x)).tanh())
        return self.head(self.state)


class KeyValueCache(Architecture):
    LENGTH = 6

    def __init__(self):
        super().__init__()
        self.key, self.head = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 8)
        self.register_buffer("state", torch.zeros(self.LENGTH, WIDTH))

    def calls(self):
        return [("forward", (torch.randn(1, WIDTH), torch.tensor([step]))) for step in range(random.randint(3, 5))]

    def forward(self, x, position):
        self.state.index_copy_(0, position, self.key(x))
        unwritten = torch.arange(self.LENGTH) > position
        scores = (x @ self.state.T / 4).masked_fill(unwritten, torch.finfo(x.dtype).min)
        return self.head(scores.softmax(-1) @ self.state)


class TwoMethods(Architecture):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(WIDTH, WIDTH), _activation())
        self.decode = nn.Sequential(nn.Linear(WIDTH, WIDTH), _activation(), nn.Linear(WIDTH, 6))

    def methods(self):
        return {"encode": self.encode, "decode": self.decode}

    def calls(self):
        return [(name, self.inputs()) for name in ["encode", "decode", *random.choices(["encode", "decode"], k=2)]]


class _Step(nn.Module):
    def __init__(self, state, keeps):
        super().__init__()
        self.layer, self.keeps = nn.Linear(WIDTH, WIDTH), keeps
        self.register_buffer("state", state)

    def forward(self, x):
        self.state.mul_(self.keeps).add_(self.layer(x))
        return self.state.tanh()


class SharedState(Architecture):
    def __init__(self):
        super().__init__()
        state = torch.zeros(self.shape)
        self.prefill, self.decode = _Step(state, 0.25), _Step(state, 0.75)

    def methods(self):
        return {"prefill": self.prefill, "decode": self.decode}

    def calls(self):
        return [(name, self.inputs()) for name in ["prefill", *["decode"] * random.randint(1, 3)]]

    def export_options(self):
        plan = MemoryPlanningPass(share_mutable_buffers=True)
        return {"memory_planning_pass": plan, "emit_mutable_buffer_names": True}


class Heads(Architecture):
    """Outputs of very different scales."""

    def __init__(self):
        super().__init__()
        self.body = nn.Linear(WIDTH, WIDTH)
        self.boxes, self.scores, self.offsets = (nn.Linear(WIDTH, 6) for _ in range(3))
        self.large, self.small = random.choice([640, 3000]), random.choice([1e-3, 1e-6])

    def forward(self, x):
        x = self.body(x).relu()
        return self.boxes(x) * self.large, self.scores(x).sigmoid(), self.offsets(x) * self.small


class Ranking(Architecture):
    shape = (8, WIDTH)
    CLASSES = 24
    ENDINGS = {
        "argmax": lambda scores: scores.argmax(-1),
        "top_k": lambda scores: tuple(scores.topk(3)),
        "sort": lambda scores: scores.topk(scores.shape[-1]).indices,  # The runtime has no kernel for `sort`.
        "threshold": lambda scores: scores > 0.1,
        "tied_top_k": lambda scores: torch.cat([scores, scores], -1).topk(3).indices,
        "scores_and_ids": lambda scores: (scores, scores.argmax(-1), (scores > 0).any(0)),
    }

    def __init__(self, ending):
        super().__init__()
        self.body, self.head, self.ending = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, self.CLASSES), ending

    def forward(self, x):
        return self.ENDINGS[self.ending](self.head(self.body(x).relu()))


class Positions(Architecture):
    """Integers only, some too large for a float32 to tell apart."""

    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.randint(1 << random.choice([10, 40]), (50,)))

    def inputs(self):
        return (torch.randint(50, (2, 9)),)

    def forward(self, tokens):
        kept = tokens > 9
        return self.table[tokens] + tokens * 3, kept.long().cumsum(-1), kept


class PassThrough(Architecture):
    """Outputs that are an input, a parameter and a duplicate."""

    def __init__(self):
        super().__init__()
        self.layer, self.anchors = nn.Linear(WIDTH, WIDTH), nn.Parameter(torch.randn(self.shape))

    def forward(self, x):
        y = self.layer(x).tanh()
        return y, x, self.anchors, y


class Cancelling(Architecture):
    """The first output is zero but for rounding."""

    def __init__(self):
        super().__init__()
        self.layer, self.centres = nn.Linear(WIDTH, WIDTH), random.choice([True, False])

    def forward(self, x):
        y = self.layer(x)
        if self.centres:
            return (y - y.mean(-1, keepdim=True)).sum(-1), y
        return y.softmax(-1).sum(-1) - 1, y


class FlatImage(Architecture):
    """On a flat image, the norm gives zero but for rounding."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 3), nn.InstanceNorm2d(4)

    def inputs(self):
        return (torch.full((1, 3, 8, 8), random.choice([1.0, random.random()])),)

    def forward(self, image):
        return self.norm(self.conv(image)).relu()


class Selection(Architecture):
    """The outputs' shapes depend on the data."""

    def __init__(self, gives_places=False):
        super().__init__()
        self.layer, self.gives_places = nn.Linear(WIDTH, 8), gives_places

    def forward(self, x):
        y = self.layer(x)
        return (y > 0).nonzero() if self.gives_places else y[y > 0] * 2


class Around(Architecture):
    """A suspect layer, `mid`, between two convolutions."""

    def __init__(self, mid, *, width=4, offset=0, gain=1, layout=torch.contiguous_format):
        super().__init__()
        self.pre, self.mid, self.post = nn.Conv2d(3, width, 3, padding=1), mid, nn.Conv2d(width, 2, 1)
        self.pre.bias.data += offset
        self.gain, self.layout = gain, layout

    def inputs(self):
        return ((torch.randn(1, 3, 8, 8) * self.gain).to(memory_format=self.layout),)

    def forward(self, image):
        return self.post(self.mid(self.pre(image)))


class DroppedState(Stateful):
    """A default export, which does not keep the buffer's first value."""

    def __init__(self):
        super().__init__()
        self.state.normal_()

    def export_options(self):
        return {}


class Detector(Architecture):
    """Boxes in pixels and scores under one, in one tensor."""

    def __init__(self):
        super().__init__()
        self.body, self.boxes, self.scores = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 4), nn.Linear(WIDTH, 12)

    def forward(self, x):
        features = self.body(x).relu()
        return torch.cat([self.boxes(features) * 20 + 150, (self.scores(features) * 4).sigmoid()], 1)


class Between(Architecture):
    """A suspect layer, `mid`, between two linear layers."""

    def __init__(self, mid, shape=(4, WIDTH)):
        super().__init__()
        self.shape = shape
        self.pre, self.mid, self.post = nn.Linear(WIDTH, WIDTH), _trained(mid), nn.Linear(WIDTH, 8)

    def forward(self, x):
        return self.post(self.mid(self.pre(x)))


class Smoothed(Stateful):
    """State that starts at zero, and is kept outside the delegate."""

    def __init__(self):
        super().__init__()
        self.state.zero_()
