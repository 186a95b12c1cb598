"""The events of `lowbit`. Each carries its kernel's name and the reason for that choice, on two lines."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from etscope.backends.events import DelegateSite, EventReader, InnerValue, Kernel
from etscope.backends.lowbit.payload import read_plan


class LowbitEvents(EventReader):
    def explain(self, site: DelegateSite) -> list[Kernel]:
        kernels = super().explain(site)
        for kernel, event in zip(kernels, site.events, strict=True):
            name, _, reason = event.metadata.decode("utf-8", "replace").partition("\n")
            kernel.details = {"kernel": name, "kernel_reason": reason}
        return kernels

    def inner_values(self, site: DelegateSite, ids: Sequence[str]) -> dict[str, InnerValue]:
        return {
            debug_id: replace(value, precision="quantized")
            for debug_id, value in super().inner_values(site, ids).items()
        }

    def weights(self, payload: memoryview, named_data: Mapping[str, memoryview]) -> list[tuple[int | None, str, int]]:
        sizes = (
            (layer, len(layer.weights.table) + len(layer.weights.codes) + len(layer.bias))
            for layer in read_plan(payload).layers
        )
        return [(layer.handle, f"{id(payload)}/{layer.id}", size) for layer, size in sizes]
