"""The events of `lowbit`. Each carries its kernel's name and the reason for that choice, on two lines."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from etscope.backends.events import DelegateSite, EventReader, InnerValue, Kernel, StoredWeight
from etscope.backends.lowbit.payload import read_plan


class LowbitEvents(EventReader):
    def explain(self, site: DelegateSite) -> list[Kernel]:
        kernels = super().explain(site)
        for kernel, event in zip(kernels, site.events, strict=True):
            name, _, reason = event.metadata.decode("utf-8", "replace").partition("\n")
            kernel.details = {"kernel": name, "kernel_reason": reason}
        return kernels

    def inner_values(self, site: DelegateSite, ids: Sequence[str]) -> dict[str, InnerValue]:
        values = super().inner_values(site, ids)
        return {debug_id: replace(value, precision="quantized") for debug_id, value in values.items()}

    def weights(self, payload: memoryview, named_data: Mapping[str, memoryview]) -> list[StoredWeight]:
        return [
            StoredWeight(handle=layer.handle, key=f"{id(payload)}/{layer.id}", nbytes=layer.nbytes)
            for layer in read_plan(payload).layers
        ]
