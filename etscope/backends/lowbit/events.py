"""The events of `lowbit`. Each carries its kernel's name and the reason for that choice, on two lines."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from etscope.backends.events import (
    DelegateSite,
    EventReader,
    InnerValue,
    Kernel,
    StoredWeight,
    Unexplained,
    require_same_ids,
)
from etscope.backends.lowbit.payload import BITS, read_plan


class LowbitEvents(EventReader):
    def explain(self, site: DelegateSite) -> list[Kernel]:
        kernels = super().explain(site)
        for kernel, event in zip(kernels, site.events, strict=True):
            name, _, reason = event.metadata.decode("utf-8", "replace").partition("\n")
            kernel.details = {"kernel": name, "kernel_reason": reason}
        if site.payload is not None:
            bits = {layer.id: BITS[layer.weights.format] for layer in site.decoded(read_plan).layers}
            for kernel in kernels:
                kernel.weight_bits = bits.get(kernel.name)
        return kernels

    def require_same_graph(self, site: DelegateSite) -> None:
        """The record has the float weights, so any packed format fits it."""
        assert site.payload is not None and site.graph is not None
        layers = read_plan(site.payload).layers
        require_same_ids([layer.id for layer in layers if layer.handle is not None], site)
        recorded = {node.name: node for node in site.graph.nodes(site.handles)}
        for layer in layers:
            if layer.id not in recorded:
                continue
            origin = recorded[layer.id]
            shape = (layer.weights.inputs, layer.weights.outputs)
            types = site.graph.input_types(origin)  # The weight comes last.
            if types and types[-1].shape != shape:
                sizes = f"{list(shape)}, and of shape {list(types[-1].shape)}"
                raise Unexplained(f"its {layer.id} has a weight of shape {sizes} in the record")
            if origin.inputs[-2:-1] != (layer.input,) and layer.input in site.graph.owner[origin].producers:
                raise Unexplained(f"its {layer.id} takes {layer.input}, and does not in the record")

    def inner_values(self, site: DelegateSite, ids: Sequence[str]) -> dict[str, InnerValue]:
        values = super().inner_values(site, ids)
        return {debug_id: replace(value, precision="quantized") for debug_id, value in values.items()}

    def precision(self, payload: memoryview) -> str:
        return "quantized"

    def weights(self, site: DelegateSite, named_data: Mapping[str, memoryview]) -> list[StoredWeight]:
        payload = site.payload
        assert payload is not None
        return [
            StoredWeight(handle=layer.handle, key=f"{id(payload)}/{layer.id}", nbytes=layer.nbytes)
            for layer in read_plan(payload).layers
        ]
