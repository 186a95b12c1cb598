"""The NPU runs its command stream in one go, so there are no kernels, only a few spans."""

from collections.abc import Mapping, Sequence

from etscope.backends.events import EventReader

_FOR_LINUX = b"--separate-io-regions"  # The Linux driver needs Vela's flag, and the Cortex-M one cannot use it.


class EthosUEvents(EventReader):
    def host_ticks(self, compile_specs: Mapping[str, bytes]) -> str | None:
        """The spans are the same on Cortex-M and under Linux, so only the program can tell the two apart."""
        return "ns" if _FOR_LINUX in compile_specs.get("compile_flags", b"") else "cycles"

    def recognises(self, names: Sequence[str]) -> bool:
        return any("EthosUBackend" in name for name in names)
