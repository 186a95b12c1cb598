"""Neutron numbers its kernels from 0 and times them on its own timer. A last event is for dumping that profile."""

from collections.abc import Sequence

from etscope.backends.events import DelegateSite, EventReader, Kernel, LoggedEvent, mapped_kernel

_DUMP_CODE = b"\0"  # An event's metadata is one byte, the code of the function that ran.


class NeutronEvents(EventReader):
    host_ticks = "ticks"  # ExecuTorch has no platform layer for these boards, so the application chooses the clock.

    def recognises_call(self, events: Sequence[LoggedEvent]) -> bool:
        is_numbered = all(event.name == str(number) for number, event in enumerate(events))
        has_codes = all(len(event.metadata) == 1 for event in events)
        dumps = [number for number, event in enumerate(events) if event.metadata == _DUMP_CODE]
        return len(events) > 1 and is_numbered and has_codes and dumps == [len(events) - 1]

    def explain(self, site: DelegateSite) -> list[Kernel]:
        kernels = [_kernel(site, event) for event in site.events[:-1]]
        # Its end has the host's wait for the whole NPU run added to it, so it is no part of the kernels' total.
        kernels.append(Kernel("Profiling dump", role="profiling"))
        for kernel in kernels:
            kernel.clock = "neutron"
            kernel.unit = "ticks"
        return kernels


def _kernel(site: DelegateSite, event: LoggedEvent) -> Kernel:
    kernel = mapped_kernel(site, f"Neutron kernel {event.name}", event.name)
    if kernel.nodes:  # NXP's exporter pieces the map together from its compiler's log.
        kernel.layer = kernel.layer.inferred()
    if len(event.metadata) == 1:
        kernel.details["function_code"] = str(event.metadata[0])
    return kernel
