"""A user's own export scripts, with plain ExecuTorch: `python commands.py NAME`. They write into the current folder."""

import sys
from collections import OrderedDict

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, EdgeProgramManager, to_edge, to_edge_transform_and_lower
from executorch.exir.backend.backend_api import to_backend
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from torch import nn

UNCHECKED = EdgeCompileConfig(_check_ir_validity=False)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def exported(middle, x=None):
    torch.manual_seed(0)
    model = nn.Sequential(OrderedDict(first=nn.Linear(8, 8), middle=Apply(middle), last=nn.Linear(8, 2))).eval()
    return torch.export.export(model, (torch.randn(3, 8) if x is None else x,))


def to_xnnpack(programs, **settings):
    return to_edge_transform_and_lower(programs, partitioner=[XnnpackPartitioner()], **settings).to_executorch()


class TanhToSigmoid(ExportPass):
    def call_operator(self, op, *others):
        return super().call_operator(ops.edge.aten.sigmoid.default if op == ops.edge.aten.tanh.default else op, *others)


def with_two_methods():
    with_a_history = torch.randn(3, 8, requires_grad=True) * 2
    return to_xnnpack({"one": exported(lambda x: x.softmax(0), with_a_history), "two": exported(torch.tanh)})


def with_a_wrong_pass():
    return to_edge(exported(torch.tanh)).transform([TanhToSigmoid()]).to_backend(XnnpackPartitioner()).to_executorch()


def with_spoiled_weights():
    edge = to_edge(exported(torch.tanh))
    edge.exported_program().state_dict["last.weight"].data.neg_()
    return edge.to_executorch()


def by_the_function():
    edge = to_edge(exported(torch.tanh))
    return EdgeProgramManager(
        to_backend(edge.exported_program(), XnnpackPartitioner()), compile_config=UNCHECKED
    ).to_executorch()


def with_a_branch():
    return to_edge(exported(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)))).to_executorch()


def many():
    for number, make in enumerate(
        (with_two_methods, with_a_wrong_pass, with_spoiled_weights, by_the_function, with_a_branch)
    ):
        make().save(f"{number}.pte")
    print("Exported; the next random number is", torch.rand(1).item())


def failing():
    to_xnnpack(exported(lambda x: torch.bucketize(x, torch.linspace(-1, 1, 5)).float()))


def with_data_dependence():
    exported(lambda x: x if x.sum() > 0 else -x)


def slow():
    to_xnnpack(exported(lambda x: x**3)).save("slow.pte")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
