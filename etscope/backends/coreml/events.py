"""Core ML logs each op under its debug symbol, `output:operator`, with times that it estimates, in nanoseconds."""

import re

from etscope.backends.events import DelegateSite, EventReader, Kernel, mapped_kernel

_COMPUTE_UNIT = re.compile(rb'"preferredComputeUnit"\s?:\s?"([^"]{1,40})"')


class CoreMlEvents(EventReader):
    def explain(self, site: DelegateSite) -> list[Kernel]:
        kernels = [mapped_kernel(site, event.name, event.name) for event in site.events]
        for kernel, event in zip(kernels, site.events, strict=True):
            kernel.clock = "coreml"
            kernel.unit = "ns"
            if kernel.op is None and ":" in event.name:
                kernel.op = event.name.rpartition(":")[2]
            if unit := _COMPUTE_UNIT.search(event.metadata):
                kernel.details["compute_unit"] = unit[1].decode("utf-8", "replace")
        return kernels
