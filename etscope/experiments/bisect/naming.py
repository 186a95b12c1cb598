"""Say what a step is: its layer from the record, its kernel from a trace, and its tensors from the program."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from etscope.backends.events import Kernel
from etscope.backends.xnnpack.events import kernels_by_node
from etscope.backends.xnnpack.expected import node_kernels
from etscope.backends.xnnpack.origins import graph_node
from etscope.backends.xnnpack.payload import PayloadValue, XnnpackPayload
from etscope.etdump.reader import read_trace
from etscope.etdump.trace import RUN_BLOCK, EventOrigin
from etscope.etrecord.layers import Layer
from etscope.experiments.bisect.steps import ProbeStep, ProbeSteps
from etscope.files.blob import Blob
from etscope.inspector.attribution.delegates import delegate_site
from etscope.inspector.attribution.failures import layers_of
from etscope.inspector.attribution.model import MethodModel
from etscope.program.dataflow import accesses, tensors_among
from etscope.program.failures import describe_instruction
from etscope.program.model import DelegateCall, KernelCall
from etscope.tensors.data import TensorType

Kernels = Mapping[int, Sequence[str]]  # What each delegate call logged, by instruction.

_SERIAL_NUMBER = re.compile(r" #\d+$| \(node \d+\)$")
_SCHEMES = {"dynamic": "dynamic int8", "channel": "{} per channel", "group": "{} in groups"}


@dataclass(frozen=True, kw_only=True)
class StepDescription:
    layers: Sequence[Layer] = ()
    op: str | None = None
    name: str  # Of its operator, node or backend.
    inputs: Sequence[TensorType] = ()
    outputs: Sequence[TensorType] = ()
    formats: Sequence[str] = ()  # Of the inputs, and then of the output.

    @property
    def label(self) -> str:
        modules = {layer.module for layer in self.layers}
        only_module = modules.pop() if len(modules) == 1 else None
        return only_module or self.op or self.name


def kernels_in(trace: Blob | None, run: int = 0) -> Kernels:
    if trace is None:
        return {}
    parsed = read_trace(trace)
    blocks = np.flatnonzero(parsed.blocks.name == parsed.strings.index(RUN_BLOCK.encode()))
    events = parsed.profile
    kernels = defaultdict(list)
    for row in np.flatnonzero((events.block == blocks[run]) & (events.origin != EventOrigin.RUNTIME)):
        kernels[int(events.instruction[row])].append(parsed.text(events.name[row]))
    return kernels


def plain_names(kernels: Iterable[str]) -> Counter[str]:
    return Counter(_SERIAL_NUMBER.sub("", name) for name in kernels)


class Namer:
    def __init__(self, steps: ProbeSteps, model: MethodModel, whole: Kernels) -> None:
        """`whole` is what the real program ran."""
        self._steps = steps
        self._model = model
        self._accesses = accesses(steps.method)
        self._linked = cache(self._link)
        self._by_node = cache(lambda number: kernels_by_node(steps.payloads[number], whole.get(number, ())))

    def kernels(self, window: range) -> Counter[str]:
        """Count the kernels that the real program is known to have run for these steps."""
        nodes = [step for step in self._steps.all[window.start : window.stop] if step.node is not None]
        return plain_names(name for step in nodes for name in self._by_node(step.instruction).get(step.node, ()))

    def work(self, step: ProbeStep) -> StepDescription:
        if step.node is not None:
            return self._node(step.instruction, step.node)
        method = self._steps.method
        layers = [layer for number in step.instructions for layer in layers_of(self._model, number)]
        if len(step.instructions) > 1:
            return StepDescription(layers=layers, name="a branch or loop")
        call, access = method.instructions[step.instruction], self._accesses[step.instruction]
        inputs = [tensor.type for tensor in tensors_among(method, access.reads)]
        results = access.writes if isinstance(call, DelegateCall) else access.writes[:1]
        outputs = [tensor.type for tensor in tensors_among(method, results)]
        return StepDescription(
            layers=layers,
            op=call.op if isinstance(call, KernelCall) else None,
            name=describe_instruction(method, step.instruction),
            inputs=inputs,
            outputs=outputs,
            formats=[tensor.dtype for tensor in (*inputs[:2], *outputs[:1])],
        )

    def _link(self, instruction: int) -> list[Kernel]:
        return node_kernels(self._steps.payloads[instruction], delegate_site(self._model, instruction))

    def _node(self, instruction: int, position: int) -> StepDescription:
        payload: XnnpackPayload = self._steps.payloads[instruction]
        node, kernel, graph = payload.nodes[position], self._linked(instruction)[position], self._model.graph
        layer = kernel.layer
        if kernel.role and graph and (origin := graph_node(graph, node.kind, node.handle)):
            layer = graph.layer(origin)
        return StepDescription(
            layers=[layer] if layer.attribution != "none" else [],
            op=kernel.op or kernel.role,
            name=node.kind,
            inputs=kernel.inputs,
            outputs=kernel.outputs,
            formats=[_format(payload.values[value]) for value in (*node.inputs[:2], node.outputs[0])],
        )


def _format(value: PayloadValue) -> str:
    return _SCHEMES.get(value.scheme or "", "{}").format(value.type.dtype)
