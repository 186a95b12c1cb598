"""Run an XNNPACK payload node by node on torch's kernels."""

from typing import Any

import torch

from etscope.backends.xnnpack import numbers
from etscope.backends.xnnpack.nodes import FUNCTIONS
from etscope.backends.xnnpack.payload import PayloadNode, read_payload
from etscope.backends.xnnpack.vocabulary import node_event
from etscope.runtime.delegates import Backend, Context
from etscope.runtime.graph_runner import last_uses


class XnnpackBackend(Backend):
    """Inner tensors are logged as XNNPACK lays them out (images NHWC), and as floats even if they are quantized."""

    id, name = "XnnpackBackend", "xnnpack"

    def init(self, payload: memoryview, context: Context) -> None:
        graph = self._graph = read_payload(payload)
        unknown = {node.kind for node in graph.nodes} - FUNCTIONS.keys()
        unknown |= {value.dtype for value in graph.values.values()} - numbers.DTYPES
        if unknown:
            raise ValueError(
                f"the payload has nodes or values that the reference runtime cannot run: {', '.join(sorted(unknown))}"
            )
        used = {index for node in graph.nodes for index in node.inputs}
        self._constants = {
            index: numbers.read_constant(graph, value, context.named_data)
            for index, value in graph.values.items()
            if value.constant and index in used
        }
        self._dead = last_uses(((node.inputs, node.outputs) for node in graph.nodes), graph.outputs)
        self._events = [
            (node_event(node.kind, index), b"" if node.handle is None else b"%d" % node.handle)
            for index, node in enumerate(graph.nodes)
        ]

    def execute(self, inputs: list[Any], context: Context) -> list[Any]:
        graph, values, orders = self._graph, dict(self._constants), context.dim_orders
        # XNNPACK sees each argument's dimensions in the order in which they lie in memory.
        for index, tensor, order in zip(graph.inputs, inputs, orders[: len(inputs)], strict=True):
            values[index] = numbers.from_stored(graph.values[index], tensor.permute(order))
        for node, (event, metadata), dead in zip(graph.nodes, self._events, self._dead, strict=True):
            start = context.now()
            results = self._run(node, [values[index] for index in node.inputs])
            context.log_event(event, start, metadata)
            values.update(zip(node.outputs, results, strict=True))
            for result in results if context.capturing else ():
                context.log_value(event, result)
            for index in dead:
                del values[index]
        outputs = [numbers.to_stored(graph.values[index], values[index]) for index in graph.outputs]
        return [
            tensor.movedim(tuple(range(len(order))), order) if order else tensor.reshape(())
            for tensor, order in zip(outputs, orders[len(inputs) :], strict=True)
        ]

    def _run(self, node: PayloadNode, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        result = FUNCTIONS[node.kind](node.params, *inputs)
        first, *rest = result if isinstance(result, tuple) else (result,)
        return [
            numbers.rounded(self._graph.values[node.outputs[0]], first.clamp(*node.clamp) if node.clamp else first),
            *rest,
        ]
