"""Backends by name. Each part of a backend is imported only when something asks for it."""

from functools import cache
from importlib import import_module
from typing import Any, Literal

Part = Literal["events", "execution", "lowering"]

# Events and execution go by the id that programs store; lowering by the name that users type.
_BUILT_IN: dict[Part, dict[str, str]] = {
    "events": {
        "XnnpackBackend": "etscope.backends.xnnpack.events:XnnpackEvents",
        "EtscopeFused": "etscope.backends.fused.events:FusedEvents",
        "EtscopeLowbit": "etscope.backends.lowbit.events:LowbitEvents",
        "QnnBackend": "etscope.backends.qnn.events:QnnEvents",
        "VulkanBackend": "etscope.backends.vulkan.events:VulkanEvents",
        "CoreMLBackend": "etscope.backends.coreml.events:CoreMlEvents",
        "EthosUBackend": "etscope.backends.ethos_u.events:EthosUEvents",
        "NeutronBackend": "etscope.backends.nxp.events:NeutronEvents",
    },
    "execution": {
        "XnnpackBackend": "etscope.backends.xnnpack.execution:XnnpackBackend",
        "EtscopeFused": "etscope.backends.fused.execution:FusedBackend",
        "EtscopeLowbit": "etscope.backends.lowbit.execution:LowbitBackend",
    },
    "lowering": {
        "fused": "etscope.backends.fused.lowering:FusedLowering",
        "lowbit": "etscope.backends.lowbit.lowering:LowbitLowering",
    },
}


def find(part: Part, name: str) -> Any | None:
    """Return the class that implements one part of a backend, or None. `name` may come from an untrusted file."""
    target = _BUILT_IN[part].get(name) or _installed(part).get(name)
    if target is None:
        return None
    module, _, attribute = target.partition(":")
    return getattr(import_module(module), attribute)


def names(part: Part) -> list[str]:
    """List the built-in backends that have this part, then the installed ones."""
    return list(_BUILT_IN[part] | _installed(part))


@cache
def _installed(part: Part) -> dict[str, str]:
    """Return each `module:class` by name, from the entry points of installed packages."""
    from importlib.metadata import entry_points  # Slow to import, and built-in backends do without it.

    return {entry.name: entry.value for entry in entry_points(group=f"etscope.backends.{part}")}
