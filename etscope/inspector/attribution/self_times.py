"""Turn events' durations into self times, innermost first, so that those of a run add up to its total."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.attribution.runs import WRAP, EventRole, Runs
from etscope.inspector.attribution.sites import Site


@dataclass(frozen=True, eq=False, kw_only=True)
class SelfTimes:
    of_event: np.ndarray
    total_of_run: np.ndarray


def self_times(runs: Runs, sites: list[Site], event_site: np.ndarray) -> SelfTimes:
    """`event_site` is -1 for an event with no site, so arrays by site have one more entry at their end."""
    self_time = runs.event_duration.copy()
    if any(site.parent_key is not None for site in sites):
        parent_keys = [-1 if site.parent_key is None else site.parent_key for site in sites]
        _subtract_from_kernels(self_time, runs, np.array([*parent_keys, -1]).take(event_site))
    if any(site.charged_keys for site in sites):
        _charge_to_other_kernels(self_time, runs, sites, event_site)
    on_host = [site.clock == HOST_CLOCK and site.is_additive for site in sites]
    _subtract_from_calls_and_runs(self_time, runs, np.array([*on_host, False])[event_site])

    total = runs.event_duration[runs.whole]
    if runs.wraps:
        lost = _lost_turns(self_time[runs.whole]) * WRAP
        self_time[runs.whole] += lost
        total += lost
    return SelfTimes(of_event=self_time, total_of_run=total)


def _subtract_from_kernels(self_time: np.ndarray, runs: Runs, parent_key: np.ndarray) -> None:
    children, parents = _in_the_same_call(runs, parent_key)
    np.subtract.at(self_time, parents, runs.event_duration[children])


def _charge_to_other_kernels(self_time: np.ndarray, runs: Runs, sites: list[Site], event_site: np.ndarray) -> None:
    """Move time that a delegate logged on one event to those whose work it was."""
    logged = self_time.copy()
    for charges in zip_longest(*(site.charged_keys for site in sites), (), fillvalue=(-1, 0.0)):
        keys, shares = (np.array(column).take(event_site) for column in zip(*charges, strict=True))
        givers, takers = _in_the_same_call(runs, keys)
        amounts = (logged[givers] * shares[givers]).astype(self_time.dtype)
        self_time[givers] -= amounts
        np.add.at(self_time, takers, amounts)


def _in_the_same_call(runs: Runs, key_of_other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the events that name another's key, and those others: the run's next, or its last if it comes first."""
    count = len(key_of_other)
    events = np.flatnonzero(key_of_other >= 0)
    wanted_key = key_of_other[events]
    # `key * count + event` sorts by key and then by place in the trace, so that one search finds them all.
    candidates = np.flatnonzero(np.isin(runs.event_key, np.unique(wanted_key)))
    ordered = np.sort(runs.event_key[candidates].astype(np.int64) * count + candidates)
    place = np.searchsorted(ordered, wanted_key * count + events)
    other_comes_first = wanted_key < runs.event_key[events]  # Keys are numbered as they first appear.
    place[other_comes_first] -= 1
    found_key, others = np.divmod(ordered.take(place, mode="clip"), count)
    is_found = (found_key == wanted_key) & (runs.event_run[others] == runs.event_run[events])
    return events[is_found], others[is_found]


def _subtract_from_calls_and_runs(self_time: np.ndarray, runs: Runs, on_host: np.ndarray) -> None:
    # A child is written before its parent, so a call's children are the events since the last call or run.
    parents = np.flatnonzero((runs.event_role == EventRole.CALL) | (runs.event_role == EventRole.WHOLE))
    as_child = np.where(on_host, self_time, 0)
    as_child[parents] = 0
    running_sum = np.cumsum(as_child, out=as_child)
    self_time[parents] -= np.diff(running_sum.take(parents), prepend=0)

    calls = parents[runs.event_role.take(parents) == EventRole.CALL]
    bins = runs.event_run.take(calls) + 1  # Bin 0 takes the calls outside any run.
    in_calls = np.bincount(bins, weights=runs.event_duration.take(calls), minlength=len(runs) + 1)[1:]
    self_time[runs.whole] -= in_calls.astype(np.int64)


def _lost_turns(self_time: np.ndarray) -> np.ndarray:
    """A run that outlasts whole turns of a 32-bit counter seems that much shorter than its calls."""
    return np.where(self_time < -WRAP // 2, -(self_time // WRAP), 0)
