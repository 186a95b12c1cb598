"""Choose a kernel for a layer: of those that suit its format, its shape and this CPU, the one that times fastest."""

import logging
import platform
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from etscope.backends.lowbit.kernels import KERNELS, KernelEntry, Multiply
from etscope.backends.lowbit.payload import PackedWeights

AUTO = "auto"  # The value of the `kernel` option that forces none.

# The race happens while a method loads, so all of these keep it short.
_ROUNDS = 15
_ROUNDS_FOR_ALL = 3  # A kernel's first calls may be slow, so none drops out before it has had these.
_HOPELESS_RATIO = 3.0  # A kernel whose best time is this many times the leader's drops out.
_MAX_TRIAL_ROWS = 256

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class KernelChoice:
    kernel: KernelEntry
    reason: str


@dataclass(frozen=True, kw_only=True)
class _RaceConditions:
    """All that a race's result depends on."""

    format: str
    group_size: int
    outputs: int
    inputs: int
    rows: int
    threads: int


def cpu_features() -> frozenset[str]:
    features = {torch.backends.cpu.get_cpu_capability()}
    if platform.machine().lower() in ("arm64", "aarch64"):
        features.add("NEON")
    return frozenset(features)


class Selector:
    """Remembers its choices, so layers of one shape are timed once. `clock` returns seconds."""

    def __init__(
        self,
        features: frozenset[str],
        kernels: Sequence[KernelEntry] = KERNELS,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._features = features
        self._kernels = kernels
        self._clock = clock
        self._choices: dict[_RaceConditions, KernelChoice] = {}

    def choose(self, weights: PackedWeights, rows: int, forced: str = AUTO) -> KernelChoice:
        """Raises ValueError if no kernel, or not the forced one, can run these weights."""
        candidates = self._candidates(weights, forced)
        if forced != AUTO:
            return KernelChoice(candidates[0], "forced by the `kernel` option")
        trial = _RaceConditions(
            format=weights.format,
            group_size=weights.group_size,
            outputs=weights.outputs,
            inputs=weights.inputs,
            rows=max(1, min(rows, _MAX_TRIAL_ROWS)),
            threads=torch.get_num_threads(),
        )
        if trial not in self._choices:
            self._choices[trial] = self._fastest(candidates, weights, trial.rows)
        return self._choices[trial]

    def _candidates(self, weights: PackedWeights, forced: str) -> list[KernelEntry]:
        objections = {kernel: self._objection(kernel, weights) for kernel in self._kernels}
        allowed = [kernel for kernel in self._kernels if forced in (AUTO, kernel.name)]
        candidates = [kernel for kernel in allowed if objections[kernel] is None]
        if not candidates:
            why = "; ".join(f"{kernel.name}: {objections[kernel]}" for kernel in allowed)
            able = ", ".join(kernel.name for kernel in self._kernels if objections[kernel] is None)
            raise ValueError(f"cannot run {weights.format} weights ({why}); kernels that can: {able or 'none'}")
        return candidates

    def _objection(self, kernel: KernelEntry, weights: PackedWeights) -> str | None:
        if weights.format not in kernel.formats:
            return f"it supports {', '.join(sorted(kernel.formats))}"
        if kernel.features and kernel.features.isdisjoint(self._features):
            return f"it needs a CPU with one of {', '.join(sorted(kernel.features))}"
        return kernel.objection(weights)

    def _fastest(self, kernels: list[KernelEntry], weights: PackedWeights, rows: int) -> KernelChoice:
        functions = {kernel: kernel.prepare(weights) for kernel in kernels}
        seconds = self._race(functions, torch.ones(rows, weights.inputs))
        ranked = sorted(kernels, key=lambda kernel: seconds[kernel])
        times = ", ".join(f"{kernel.name} {seconds[kernel] * 1e6:.0f} us" for kernel in ranked)
        reason = f"fastest for {weights.format} at {rows}x{weights.inputs}x{weights.outputs}: {times}"
        _log.debug("Chose %s, the %s", ranked[0].name, reason)
        return KernelChoice(ranked[0], reason)

    def _race(self, functions: dict[KernelEntry, Multiply], x: torch.Tensor) -> dict[KernelEntry, float]:
        """Return each kernel's median time. They take turns, so that a busy moment costs them all alike."""
        samples: dict[KernelEntry, list[float]] = {kernel: [] for kernel in functions}
        running = list(functions)
        for rounds_done in range(1, _ROUNDS + 1):
            for kernel in running:
                multiply = functions[kernel]
                start = self._clock()
                multiply(x)
                samples[kernel].append(self._clock() - start)
            if rounds_done >= _ROUNDS_FOR_ALL:
                best = min(min(times) for times in samples.values())
                running = [kernel for kernel in running if min(samples[kernel]) <= _HOPELESS_RATIO * best]
        return {kernel: statistics.median(times) for kernel, times in samples.items()}
