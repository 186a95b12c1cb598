"""Vulkan logs nested `ETVK_*` spans on the CPU's clock, then each shader on the GPU's, with JSON for a name."""

import re
from collections.abc import Sequence

from etscope.backends.events import DelegateSite, EventReader, Kernel, mapped_kernel, nest_by_time

_SPAN = "ETVK_"


class VulkanEvents(EventReader):
    def recognises(self, names: Sequence[str]) -> bool:
        return any(name.startswith(_SPAN) or '"kernel_name"' in name for name in names)

    def explain(self, site: DelegateSite) -> list[Kernel]:
        kernels = [
            Kernel(event.name) if event.name.startswith(_SPAN) else _shader(site, event.name) for event in site.events
        ]
        nest_by_time(site.events, kernels)
        return kernels


def _shader(site: DelegateSite, text: str) -> Kernel:
    shader = _field(text, "kernel_name")
    operator = _field(text, "name")
    dispatch = _field(text, "dispatch_id")
    name = text if shader is None else shader
    if shader is not None and dispatch is not None:
        name += f" #{dispatch}"
    kernel = mapped_kernel(site, name, _field(text, "delegate_node_id") or text)
    kernel.clock = "gpu"
    kernel.unit = "ns"
    if operator and not kernel.op:
        kernel.op = operator.split(".")[1] if "." in operator else operator  # Such as `aten.linear.default`.
    fields = {
        "kernel_name": shader,
        "operator": operator,
        "operator_id": _field(text, "operator_id"),
        "dispatch_id": dispatch,
    }
    kernel.details = {key: value for key, value in fields.items() if value is not None}
    return kernel


def _field(text: str, key: str) -> str | None:
    """The runtime joins its JSON from pieces and escapes nothing, so a strict parser would lose whole events."""
    match = re.search(rf'"{key}":\s?(?:"([^"]*)"|(\d+))', text)
    return None if match is None else match[1] or match[2]
