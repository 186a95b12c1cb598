"""A method's recorded graph, ready to run as the reference."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch

from etscope.errors import UsageError
from etscope.etrecord.graph import Node, Ref
from etscope.etrecord.record import Record
from etscope.runtime.graph_runner import NodeFunction, Unsupported, Values, compile_node, last_uses
from etscope.runtime.signature import flatten
from etscope.tensors.torch_bridge import to_torch, torch_dtype


class Reference:
    def __init__(self, record: Record, method: str) -> None:
        name = record.graph_name(method)
        if name is None:
            raise UsageError(
                record.name, f"it has no graph for the method {method}", "Export again with this ExecuTorch or etscope."
            )
        self.method, self.graph_name, self.graph = method, name, record.graph(name)
        stored, used = record.weights(name), self.graph.consumers.keys() | set(self.graph.output_names)
        if missing := [
            target for value, target in self.graph.weights.items() if target not in stored and value in used
        ]:
            raise UsageError(
                record.name,
                f"it does not store the weights ({missing[0]}, ...), so its graph cannot run",
                "Export again with store_weights=True.",
            )
        self.weights: Values = {
            value: to_torch(stored[target]) for value, target in self.graph.weights.items() if target in stored
        }
        self.user_inputs = [port for port in self.graph.inputs if not port.target]
        self.dead = last_uses(((node.inputs, node.outputs) for node in self.graph.nodes), self.graph.output_names)
        self._functions: dict[Node, NodeFunction] = {}

    @property
    def is_stateful(self) -> bool:
        return any(port.kind == "buffer_mutation" for port in self.graph.outputs)

    def run_node(self, node: Node, values: Values) -> Sequence[Any]:
        """Raises Unsupported."""
        try:
            if node not in self._functions:
                self._functions[node] = compile_node(node)
            return self._functions[node](values)
        except Unsupported:
            raise
        except Exception as error:
            raise Unsupported(f"{node.target} failed: {(str(error).splitlines() or [''])[0]}") from error

    def bind(self, inputs: Any) -> Values | None:
        """The inputs by name; None if they do not fit the graph."""
        given, values = flatten(inputs), {}
        if len(given) != len(self.user_inputs):
            return None
        for port, value in zip(self.user_inputs, given, strict=True):
            kind = self.graph.types.get(port.value.name) if isinstance(port.value, Ref) else None
            if kind is None:
                value = value.item() if isinstance(value, torch.Tensor) and value.numel() == 1 else value
            elif not isinstance(value, torch.Tensor) or value.dim() != len(kind.shape) or kind.dtype == "unknown":
                return None
            elif (not kind.dynamic and value.shape != kind.shape) or value.is_floating_point() != (
                "float" in kind.dtype
            ):
                return None
            else:
                value = value.to(torch_dtype(kind.dtype))
            if isinstance(port.value, Ref):
                values[port.value.name] = value
        return values

    def carried(self, values: Values) -> Values:
        """The buffers' contents after a run, under the names that the next run knows them by."""
        names = {target: name for name, target in self.graph.weights.items()}
        ports = (port for port in self.graph.outputs if port.kind == "buffer_mutation" and isinstance(port.value, Ref))
        return {
            names[port.target]: values[port.value.name]
            for port in ports
            if port.target in names and port.value.name in values
        }

    def signature(self) -> str:
        return ", ".join(
            str(self.graph.types.get(port.value.name, "scalar")) if isinstance(port.value, Ref) else repr(port.value)
            for port in self.user_inputs
        )


def quantization_step(node: Node, values: Values) -> float | None:
    """The widest step of a quantize or dequantize node."""
    scale: Any = (
        node.argument("scale", node.argument("scales")) if node.op.startswith(("quantize_", "dequantize_")) else None
    )
    with suppress(KeyError, TypeError, RuntimeError, AttributeError):
        return float(values[scale.name].max()) if isinstance(scale, Ref) else float(scale)
    return None
