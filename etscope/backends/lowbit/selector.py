"""Choose a kernel for a layer: of those that suit its format, its shape and this CPU, the one that times fastest."""

import platform
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from etscope.backends.lowbit.kernels import KERNELS, KernelEntry, Multiply
from etscope.backends.lowbit.payload import PackedWeights

_ROUNDS, _HOPELESS = 15, 3.0
_MAX_TRIAL_ROWS = 256


@dataclass(frozen=True)
class Choice:
    kernel: KernelEntry
    reason: str


def cpu_features() -> frozenset[str]:
    arm = platform.machine().lower() in ("arm64", "aarch64")
    return frozenset([torch.backends.cpu.get_cpu_capability(), *(["NEON"] if arm else [])])


class Selector:
    def __init__(
        self,
        features: frozenset[str],
        kernels: Sequence[KernelEntry] = KERNELS,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._features, self._kernels, self._clock = features, kernels, clock
        self._choices: dict[tuple[str, int, int, int, int, int], Choice] = {}

    def choose(self, weights: PackedWeights, rows: int, forced: str = "auto") -> Choice:
        """Raises ValueError if no kernel, or not the forced one, can run these weights."""
        objections = {kernel: self._objection(kernel, weights) for kernel in self._kernels}
        usable = [kernel for kernel, objection in objections.items() if objection is None]
        wanted = [kernel for kernel in usable if forced in ("auto", kernel.name)]
        if not wanted:
            why = "; ".join(
                f"{kernel.name}: {objection}"
                for kernel, objection in objections.items()
                if forced in ("auto", kernel.name)
            )
            raise ValueError(
                f"cannot run {weights.format} weights ({why}); kernels that can: "
                f"{', '.join(each.name for each in usable) or 'none'}"
            )
        if forced != "auto":
            return Choice(wanted[0], "forced by the `kernel` option")
        rows = max(1, min(rows, _MAX_TRIAL_ROWS))
        key = weights.format, weights.group_size, weights.outputs, weights.inputs, rows, torch.get_num_threads()
        if key not in self._choices:
            times = self._race({kernel: kernel.prepare(weights) for kernel in usable}, torch.ones(rows, weights.inputs))
            ranked = sorted(times, key=times.__getitem__)
            table = ", ".join(f"{kernel.name} {times[kernel] * 1e6:.0f} us" for kernel in ranked)
            self._choices[key] = Choice(
                ranked[0], f"fastest for {weights.format} at {rows}x{weights.inputs}x{weights.outputs}: {table}"
            )
        return self._choices[key]

    def _objection(self, kernel: KernelEntry, weights: PackedWeights) -> str | None:
        if weights.format not in kernel.formats:
            return f"it supports {', '.join(sorted(kernel.formats))}"
        if kernel.features and kernel.features.isdisjoint(self._features):
            return f"it needs a CPU with one of {', '.join(sorted(kernel.features))}"
        return kernel.objection(weights)

    def _race(self, functions: dict[KernelEntry, Multiply], x: torch.Tensor) -> dict[KernelEntry, float]:
        """Kernels take turns, so that a busy moment costs them all alike. One far behind drops out."""
        samples: dict[KernelEntry, list[float]] = {kernel: [] for kernel in functions}
        for turn in range(_ROUNDS):
            for kernel, function in functions.items():
                start = self._clock()
                function(x)
                samples[kernel].append(self._clock() - start)
            best = min(min(each) for each in samples.values())
            functions = {
                kernel: function
                for kernel, function in functions.items()
                if turn < 2 or min(samples[kernel]) <= _HOPELESS * best
            }
        return {kernel: statistics.median(each) for kernel, each in samples.items()}
