"""The tests' captures, each exported and run by real ExecuTorch: `python -m tests.captures FOLDER [NAME ...]`."""

import sys
from dataclasses import dataclass
from pathlib import Path

import torch

from tests import models, oracle


@dataclass
class Real:
    folder: Path
    methods: dict  # name: (module, example inputs)
    calls: list  # (method, inputs)
    outputs: list

    @property
    def model(self):
        return self.methods["forward"][0]


def _same(pair, **options):
    return {"forward": pair}, [("forward", pair[1])] * 3, options


def _varied(model, many, **options):
    return {"forward": (model, many[0])}, [("forward", inputs) for inputs in many], options


def _quantized(pair, **options):
    return oracle.quantize(*pair, **options), pair[1]


def _two_methods(first, second, order):
    methods = {"first": first, "second": second}
    return methods, [(name, methods[name][1]) for name in order], {}


def _channels_last():
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 5, 3), torch.nn.Tanh()).to(memory_format=torch.channels_last)
    return model.eval(), (torch.randn(1, 3, 6, 7).contiguous(memory_format=torch.channels_last),)


def _bfloat16():
    model, inputs = models.chain(8, 8, 4)
    return model.bfloat16(), (inputs[0].bfloat16(),)


ORDER = ["first", "second", "second", "first", "second"]
RECIPES = {
    "conv": lambda: _same(models.conv_net()),
    "conv_xnnpack": lambda: _same(models.conv_net(), xnnpack=True),
    "conv_int8": lambda: _same(_quantized(models.conv_net()), xnnpack=True),
    "encoder": lambda: _same(models.encoder()),
    "encoder_xnnpack": lambda: _same(models.encoder(), xnnpack=True),
    "encoder_int8": lambda: _same(_quantized(models.encoder(), dynamic=True), xnnpack=True),
    "chain": lambda: _same(models.chain(*[8] * 13)),
    "wider_chain": lambda: _same(models.chain(*[10] * 13)),
    "two_methods": lambda: _two_methods(models.chain(8, 4), models.chain(4, 6, 2), ORDER),
    "twins": lambda: (
        *_two_methods(models.chain(8, 4, batch=5), models.chain(8, 4, batch=1), ORDER)[:2],
        {"debug_bytes": 0},
    ),
    "branch": lambda: _varied(models.Either(), [(sign * torch.rand(5),) for sign in (1, -1, 1, 1)], record=False),
    "loop": lambda: _same((models.EachRow(), (torch.randn(4, 3), torch.randn(3)))),
    "stateful": lambda: _varied(
        models.Memory().eval().requires_grad_(False), [(torch.randn(1, 6), torch.tensor([i])) for i in range(4)]
    ),
    "dynamic": lambda: _varied(
        models.Chain([8, 16, 4]).eval(),
        [(torch.randn(n, 8),) for n in (3, 2, 6)],
        dynamic_shapes={"forward": ({0: torch.export.Dim("n", max=6)},)},
    ),
    "channels_last": lambda: _same(_channels_last()),
    "nan": lambda: _same((models.Root().eval(), (torch.randn(3, 6),))),
    "bfloat16": lambda: _same(_bfloat16(), debug_bytes=0),
    "external": lambda: _same(models.chain(8, 16, 4), external_constants=True),
}


def make(name, root):
    torch.manual_seed(0)
    methods, calls, options = RECIPES[name]()
    folder, debug_bytes = Path(root) / name, options.pop("debug_bytes", 1 << 19)
    oracle.export(folder, methods, **options)
    return Real(folder, methods, calls, oracle.run(folder, calls, debug_bytes=debug_bytes))


if __name__ == "__main__":
    for wanted in sys.argv[2:] or RECIPES:
        make(wanted, sys.argv[1])
