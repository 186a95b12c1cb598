"""Run an XNNPACK payload node by node on torch's kernels."""

from collections.abc import Callable
from typing import Any

import torch

from etscope.backends.xnnpack import numbers
from etscope.backends.xnnpack.nodes import FUNCTIONS
from etscope.backends.xnnpack.payload import PayloadNode, PayloadValue, XnnpackPayload, read_payload
from etscope.backends.xnnpack.vocabulary import node_event
from etscope.runtime.delegates import Backend, Context
from etscope.runtime.graph_runner import evaluate, last_uses
from etscope.support.wording import listed

Interception = Callable[[PayloadNode, PayloadValue, torch.Tensor], torch.Tensor]


class XnnpackBackend(Backend):
    """Inner tensors are logged as XNNPACK lays them out (images NHWC), and as floats even if they are quantized."""

    id = "XnnpackBackend"
    name = "xnnpack"

    def __init__(self, before_rounding: Interception | None = None) -> None:
        self._before_rounding = before_rounding

    def init(self, payload: memoryview, context: Context) -> None:
        graph = read_payload(payload)
        _require_runnable(graph)
        used = {index for node in graph.nodes for index in node.inputs}
        self._graph = graph
        self._constants = {
            index: numbers.read_constant(graph, value, context.named_data)
            for index, value in graph.values.items()
            if value.constant and index in used
        }
        self._dead = last_uses(((node.inputs, node.outputs) for node in graph.nodes), graph.outputs)
        self._event_names = [node_event(node.kind, index) for index, node in enumerate(graph.nodes)]
        # Each event carries its node's debug handle, so that a trace can be read without the program.
        self._metadata = [b"" if node.handle is None else b"%d" % node.handle for node in graph.nodes]

    def weights(self) -> list[tuple[int | None, torch.Tensor]]:
        uses = ((node.handle, index) for node in self._graph.nodes for index in node.inputs)
        return [(handle, self._constants[index]) for handle, index in uses if index in self._constants]

    def execute(self, inputs: list[Any], context: Context) -> list[Any]:
        graph = self._graph
        if len(inputs) != len(graph.inputs):
            raise ValueError(f"the program passes it {len(inputs)} inputs, and its payload takes {len(graph.inputs)}")
        values = dict(self._constants)
        input_orders = context.dim_orders[: len(inputs)]
        output_orders = context.dim_orders[len(inputs) :]
        # XNNPACK sees each argument's dimensions in the order in which they lie in memory.
        for index, tensor, order in zip(graph.inputs, inputs, input_orders, strict=True):
            values[index] = numbers.from_stored(graph.values[index], tensor.permute(order))
        self._run_nodes(values, context)
        outputs = [numbers.to_stored(graph.values[index], values[index]) for index in graph.outputs]
        return [_from_memory_order(tensor, order) for tensor, order in zip(outputs, output_orders, strict=True)]

    def _run_nodes(self, values: dict[int, torch.Tensor], context: Context) -> None:
        events = zip(self._event_names, self._metadata, strict=True)

        def run(node: PayloadNode, known: dict[int, torch.Tensor]) -> list[torch.Tensor]:
            event, metadata = next(events)
            start = context.now()
            results = self._run(node, [known[index] for index in node.inputs])
            context.log_event(event, start, metadata)
            for result in results if context.capturing else ():
                context.log_value(event, result)
            return results

        evaluate(self._graph.nodes, values, run, self._dead)

    def _run(self, node: PayloadNode, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        """Only the first result is clamped and rounded; a second holds indices."""
        result = FUNCTIONS[node.kind](node.params, *inputs)
        first, *rest = result if isinstance(result, tuple) else (result,)
        if node.clamp:
            first = first.clamp(*node.clamp)
        value = self._graph.values[node.outputs[0]]
        if self._before_rounding:
            first = self._before_rounding(node, value, first)
        return [numbers.rounded(value, first), *rest]


def intercepting(before_rounding: Interception) -> type[Backend]:
    """Return a backend that passes each node's result through a function that may watch it or change it."""

    class Intercepting(Backend):
        id = XnnpackBackend.id
        name = XnnpackBackend.name

        def init(self, payload: memoryview, context: Context) -> None:
            self._backend = XnnpackBackend(before_rounding)
            self._backend.init(payload, context)

        def execute(self, inputs: list[Any], context: Context) -> list[Any]:
            return self._backend.execute(inputs, context)

    return Intercepting


def _require_runnable(graph: XnnpackPayload) -> None:
    if graph.unknown_parts:
        raise ValueError(f"the payload has {listed(graph.unknown_parts)}, which etscope does not know")
    if lacking := sorted({node.kind for node in graph.nodes} - FUNCTIONS.keys()):
        raise ValueError(f"the payload has nodes that the reference runtime cannot run: {', '.join(lacking)}")


def _from_memory_order(tensor: torch.Tensor, order: tuple[int, ...]) -> torch.Tensor:
    if not order:
        return tensor.reshape(())
    return tensor.movedim(tuple(range(len(order))), order)
