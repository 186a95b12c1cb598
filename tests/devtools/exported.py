"""One export by ExecuTorch, made once and shared."""

import copy
import functools
from types import SimpleNamespace

import torch
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

from tests import models
from tests.devtools.both import both


@functools.cache
def stages():
    """ExecuTorch's objects at each stage of one export."""
    torch.manual_seed(0)
    model, inputs = models.conv_net()
    exported = torch.export.export(model, inputs)
    edge = exir.to_edge(exported)
    undelegated = copy.deepcopy(edge)
    lowered = edge.to_backend(XnnpackPartitioner())
    graph_module = lowered.exported_program().graph_module
    delegation = [side.get_delegation_info(graph_module) for side in both(".backend_debug")]
    return SimpleNamespace(
        inputs=inputs,
        expected=model(*inputs).detach(),
        exported=exported,
        edge=undelegated,
        delegation=delegation,
        program=lowered.to_executorch(),
    )


@functools.cache
def bundles():
    """Ours and theirs, each with one test case."""
    export = stages()
    made = []
    for side, config in zip(both(), both(".bundled_program.config"), strict=True):
        case = config.MethodTestCase(export.inputs, (export.expected,))
        made.append(side.BundledProgram(export.program, [config.MethodTestSuite("forward", [case])]))
    return made
