"""The events of `fused`: its steps, and what its executor does besides."""

from collections.abc import Mapping

from etscope.backends.events import DelegateSite, EventReader, Kernel, StoredWeight
from etscope.backends.fused.payload import read_plan

SPECIALIZE = "specialize"  # It packed weights for the shapes that it had seen.
GUARD = "guard"  # It checked the shapes, and they were those.
FALLBACK = "fallback"  # It checked the shapes, and they were not.


class FusedEvents(EventReader):
    def explain(self, site: DelegateSite) -> list[Kernel]:
        kernels = super().explain(site)
        for kernel in kernels:
            if kernel.name in (SPECIALIZE, GUARD, FALLBACK):
                kernel.role = "executor"
        return kernels

    def weights(self, payload: memoryview, named_data: Mapping[str, memoryview]) -> list[StoredWeight]:
        plan = read_plan(payload)
        first_users = {name: nodes[0].handle for name, nodes in plan.graph.consumers.items()}
        return [
            StoredWeight(handle=first_users.get(name), key=f"{id(payload)}/{name}", nbytes=len(weight.data))
            for name, weight in plan.weights.items()
        ]
