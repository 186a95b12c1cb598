"""The NPU runs its command stream in one go, so there are no kernels, only a few spans. Its boards count cycles."""

from collections.abc import Sequence

from etscope.backends.events import EventReader


class EthosUEvents(EventReader):
    host_ticks = "cycles"

    def recognises(self, names: Sequence[str]) -> bool:
        return any("EthosUBackend" in name for name in names)
