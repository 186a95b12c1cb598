"""Core ML logs each op under its debug symbol, `output:operator`, with times that it estimates, in nanoseconds."""

import re
from collections.abc import Mapping

from etscope.backends.events import Arithmetic, DelegateSite, EventReader, Kernel, mapped_kernel

_COMPUTE_UNIT = re.compile(rb'"preferredComputeUnit"\s?:\s?"([^"]{1,40})"')


class CoreMlEvents(EventReader):
    def explain(self, site: DelegateSite) -> list[Kernel]:
        kernels = [mapped_kernel(site, event.name, event.name) for event in site.events]
        for kernel, event in zip(kernels, site.events, strict=True):
            kernel.clock = "coreml"
            kernel.unit = "ns"
            if ":" in event.name:
                kernel.stated_op = event.name.rpartition(":")[2]
                kernel.op = kernel.op or kernel.stated_op
            if unit := _COMPUTE_UNIT.search(event.metadata):
                kernel.details["compute_unit"] = unit[1].decode("utf-8", "replace")
        return kernels

    def arithmetic(self, compile_specs: Mapping[str, bytes] | None) -> Arithmetic:
        if compile_specs is None:
            return Arithmetic(may_be_half=True)
        return Arithmetic(is_half=compile_specs.get("model_compute_precision") != b"float32")  # Half is the default.
