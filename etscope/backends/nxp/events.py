"""Neutron numbers its kernels from 0 and times them on its own timer. A last event is for dumping that profile."""

from collections.abc import Mapping, Sequence

from etscope.backends.events import DelegateSite, EventReader, Kernel, LoggedEvent, Unexplained, mapped_kernel

_DUMP_CODE = b"\0"  # An event's metadata is one byte, the code of the function that ran.


class NeutronEvents(EventReader):
    def host_ticks(self, compile_specs: Mapping[str, bytes]) -> str:
        return "ticks"  # ExecuTorch has no platform layer for these boards, so the application chooses the clock.

    def recognises(self, names: Sequence[str]) -> bool:
        return len(names) > 1 and all(name == str(number) for number, name in enumerate(names))

    def explain(self, site: DelegateSite) -> list[Kernel]:
        codes = [event.metadata for event in site.events]
        is_neutron = all(len(code) == 1 for code in codes) and codes.count(_DUMP_CODE) == 1 and codes[-1] == _DUMP_CODE
        if not (is_neutron or site.graph or site.payload is not None):  # Any backend may number its events.
            raise Unexplained("its events do not end with Neutron's dump")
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
