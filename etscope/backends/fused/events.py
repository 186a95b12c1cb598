"""The events of `fused`: its steps, and what its executor does besides."""

from collections.abc import Mapping

from etscope.backends.events import DelegateSite, EventReader, Kernel
from etscope.backends.fused.payload import read_plan

SPECIALIZE, GUARD, FALLBACK = "specialize", "guard", "fallback"


class FusedEvents(EventReader):
    def explain(self, site: DelegateSite) -> list[Kernel]:
        kernels = super().explain(site)
        for kernel in kernels:
            if kernel.name in (SPECIALIZE, GUARD, FALLBACK):
                kernel.role = "executor"
        return kernels

    def weights(self, payload: memoryview, named_data: Mapping[str, memoryview]) -> list[tuple[int | None, str, int]]:
        plan = read_plan(payload)
        users = {name: nodes[0].handle for name, nodes in plan.graph.consumers.items()}
        return [(users.get(name), f"{id(payload)}/{name}", len(weight.data)) for name, weight in plan.weights.items()]
