"""Two sides' tracks of one method, lined up pair by pair, and what kind of evidence they are."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from etscope.inspector.regression.pairing import LayerPair, kernel_name, pair_layers
from etscope.inspector.regression.sample import LayerKey, Track
from etscope.inspector.regression.statistics import Times

_ENOUGH_RUNS = 5  # On each side, to call anything unchanged.
_STEADY_CYCLES = 0.01  # Cycle counts are exact if all runs lie within this part of the median.
_RUNS_TO_SHOW_REPEATS = 3  # An accelerator's cycles include waits for memory, so they often do vary.
# From these counts on, the process is the unit of sampling.
_PROCESSES_A_SIDE = 2
_PROCESSES_IN_ALL = 5

MIXED_KERNELS = ""


@dataclass(frozen=True, kw_only=True)
class AlignedTracks:
    """Arrays have an entry for each pair of layers."""

    base: Track
    new: Track
    pairs: list[LayerPair]
    in_base: np.ndarray
    in_new: np.ndarray
    kernels: np.ndarray  # The name of the one kernel that runs the pair on both sides, or MIXED_KERNELS.
    resolution: np.ndarray  # The coarsest clock step among the pair's layers.
    exact: bool  # Cycle counts that do not vary.
    replicated: bool  # There are enough processes to measure how much processes differ.

    @property
    def fewest_runs(self) -> int:
        return min(self.base.run_count, self.new.run_count)

    @property
    def too_few_runs(self) -> bool:
        return not self.exact and self.fewest_runs < _ENOUGH_RUNS

    def runs_by_pair(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield, for each load, both sides' times as [run, pair]."""
        for base, new in zip(self.base.by_run, self.new.by_run, strict=True):
            yield _added(base, [pair.base for pair in self.pairs]), _added(new, [pair.new for pair in self.pairs])

    def typical_by_pair(self) -> tuple[Times, Times]:
        """Return each side's layer times, summed within each pair."""
        return (
            _summed(self.base.typical.layers, [pair.base for pair in self.pairs]),
            _summed(self.new.typical.layers, [pair.new for pair in self.pairs]),
        )


def align_tracks(base: Track, new: Track, *, on_host: bool) -> AlignedTracks:
    pairs = pair_layers(base.layers, new.layers, names_suffice=not on_host)
    base_keys = {layer.key for layer in base.layers}
    for group in filter(base_keys.issuperset, new.ran_as_one):
        if _with_time(base, group) != _with_time(new, group):  # A side with no record has them as they were logged.
            pairs = _merged(pairs, new, group)
    shown_to_repeat = on_host or max(base.run_count, new.run_count) >= _RUNS_TO_SHOW_REPEATS
    exact = shown_to_repeat and _is_exact(base) and _is_exact(new)
    resolution = np.array([max([*base.resolution[pair.base], *new.resolution[pair.new]]) for pair in pairs])
    processes = [base.process_count, new.process_count]
    return AlignedTracks(
        base=base,
        new=new,
        pairs=pairs,
        in_base=np.array([bool(pair.base) for pair in pairs]),
        in_new=np.array([bool(pair.new) for pair in pairs]),
        kernels=np.array([_shared_kernel(pair, base, new) for pair in pairs], object),
        resolution=resolution,
        exact=exact,
        replicated=min(processes) >= _PROCESSES_A_SIDE and sum(processes) >= _PROCESSES_IN_ALL,
    )


def _with_time(track: Track, group: set[LayerKey]) -> set[LayerKey]:
    times = track.typical.layers.time
    return {layer.key for index, layer in enumerate(track.layers) if layer.key in group and times[:, index].any()}


def _merged(pairs: list[LayerPair], new: Track, group: set[LayerKey]) -> list[LayerPair]:
    """Merge into one the pairs that have a layer of `group`."""
    members = [pair for pair in pairs if any(new.layers[index].key in group for index in pair.new)]
    whole = LayerPair(
        base=[index for pair in members for index in pair.base], new=[index for pair in members for index in pair.new]
    )
    return [*(pair for pair in pairs if pair not in members), whole]


def _shared_kernel(pair: LayerPair, base: Track, new: Track) -> str:
    names = {kernel_name(base.layers[index]) for index in pair.base}
    names |= {kernel_name(new.layers[index]) for index in pair.new}
    return names.pop() if len(names) == 1 else MIXED_KERNELS


def _is_exact(track: Track) -> bool:
    spread = abs(track.slowest_run - track.quickest_run)
    return track.counts_cycles and bool(spread <= _STEADY_CYCLES * track.typical.total.time.mean())


def _summed(layers: Times, groups: list[list[int]]) -> Times:
    return Times(time=_added(layers.time, groups), error=np.sqrt(_added(layers.error**2, groups)))


def _added(values: np.ndarray, groups: list[list[int]]) -> np.ndarray:
    """Add up the columns of each group."""
    sums = np.zeros((len(groups), len(values)))
    members = [index for group in groups for index in group]
    np.add.at(sums, np.repeat(np.arange(len(groups)), [len(group) for group in groups]), values.T[members])
    return sums.T
