"""Memory's entry point: one table, chosen by name."""

from etscope.errors import UsageError
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.memory.allocations import AllocatorUses, allocation_table
from etscope.inspector.memory.kinds import KindSizes, kind_table
from etscope.inspector.memory.plan import Arenas, MemoryPlan, arena_table, memory_plan
from etscope.inspector.memory.weights import Weights, weight_table
from etscope.support.caller import option

VIEWS = ("tensor", "arena", "kind", "weights", "allocation")


def memory_table(
    profile: Profile, by: str, method: str | None
) -> MemoryPlan | Arenas | KindSizes | Weights | AllocatorUses:
    match by:
        case "tensor":
            return memory_plan(profile, method)
        case "arena":
            return arena_table(profile, method)
        case "kind":
            return kind_table(profile, method)
        case "weights":
            return weight_table(profile, method)
        case "allocation":
            return allocation_table(profile)
    raise UsageError(option("by"), f"{by} is not a view of memory", f"Choose one of {', '.join(VIEWS)}.")
