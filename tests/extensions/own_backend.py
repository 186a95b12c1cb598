"""A user's module, with a backend and an operator of its own."""

import json

import torch

from etscope import Extensions
from etscope.export import Lowering, Preprocessed
from etscope.runtime import Backend


class SineLowering(Lowering):
    id, name = "SineBackend", "sine"

    def partition(self, model, nodes, options):
        return {node: None if node.op == "sin" else "it is no sine" for node in nodes}

    def preprocess(self, region, options):
        (node,) = region.graph.nodes
        return Preprocessed(json.dumps(node.name).encode(), {node.name: [node.handle]})


class SineBackend(Backend):
    id, name = "SineBackend", "sine"

    def init(self, payload, context):
        self.event = json.loads(bytes(payload))

    def execute(self, inputs, context):
        with context.event(self.event):
            result = inputs[0].sin()
        context.log_value(self.event, result)
        return [result]


@torch.library.custom_op("torchmine::normalize", mutates_args=())
def normalize(x: torch.Tensor) -> torch.Tensor:
    return x / x.norm()


normalize.register_fake(torch.empty_like)
extensions = Extensions(backends=[SineLowering, SineBackend])


class Wave(torch.nn.Module):
    def forward(self, x):
        return normalize(x.sin()) + 1


def make():
    return Wave(), (torch.linspace(0, 3, 8),)
