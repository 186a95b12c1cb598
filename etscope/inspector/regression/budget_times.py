"""Measure the limits on time. Clocks are never added, so a module with work on two has a measurement on each."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from etscope.backends.events import HOST_CLOCK
from etscope.errors import UsageError
from etscope.inspector.attribution.phases import Part
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.attribution.sites import Site
from etscope.inspector.attribution.stalls import calm_runs
from etscope.inspector.regression.budget_file import Budget
from etscope.inspector.regression.budget_scope import (
    NAMED_IN_DETAIL,
    Measurement,
    hidden_work,
    listed_sites,
    sites_in_scope,
    ticks_per_run,
)
from etscope.inspector.time import labels
from etscope.support.caller import hint
from etscope.support.wording import counted


def milliseconds(profile: Profile, budget: Budget) -> Iterator[Measurement]:
    return _latency(profile, budget, "ms")


def cycles(profile: Profile, budget: Budget) -> Iterator[Measurement]:
    return _latency(profile, budget, "cycles")


def share(profile: Profile, budget: Budget) -> Iterator[Measurement]:
    """Measure the module's part of its method's time on a clock, in the median run."""
    for part, in_scope in sites_in_scope(profile, budget).items():
        for clock, sites in _by_clock(profile, part.method, in_scope).items():
            ticks = ticks_per_run(profile, budget, part, sites)
            whole = ticks_per_run(profile, budget, part, _on_clock(profile, part.method, clock)).sum(axis=1)
            shares = ticks / whole.clip(min=1)[:, None]
            detail = f"p50 of {counted(len(shares), 'run')}; most in {_slowest_modules(part, sites, shares)}"
            value = np.median(shares.sum(axis=1))
            measured = Measurement(
                method=part.method, phase=part.phase, value=value, unit="share", detail=detail, clock=clock
            )
            yield _unless_vacuous(profile, budget, part, measured, in_scope)


def delegated_share(profile: Profile, budget: Budget) -> Iterator[Measurement]:
    for part, in_scope in sites_in_scope(profile, budget).items():
        sites = [site for site in in_scope if site.clock == HOST_CLOCK]
        ticks = ticks_per_run(profile, budget, part, sites).sum(axis=0)
        waited = 0.0 if budget.module is None else _waited_for(profile, budget, part, in_scope)
        delegated = np.array([site.kind in ("kernel", "delegate") for site in sites], bool)
        whole = ticks.sum() + waited
        value = (ticks[delegated].sum() + waited) / whole if whole else float(delegated.all())
        slowest_outside = [sites[index] for index in np.argsort(-ticks) if sites[index].kind == "operator"]
        detail = listed_sites("outside", slowest_outside)
        measured = Measurement(
            method=part.method, phase=part.phase, value=value, unit="share", detail=detail, clock=HOST_CLOCK
        )
        # What is hidden is delegated, so it could only raise a share that already meets its limit.
        is_met = value >= budget.limits["min_delegated_share"]
        yield measured if is_met else _unless_vacuous(profile, budget, part, measured, in_scope)


def _waited_for(profile: Profile, budget: Budget, part: Part, in_scope: list[Site]) -> float:
    """Return the module's part of the host's wait for delegates on other clocks, split by their kernels' time."""
    waited = 0.0
    for clock, module_sites in _by_clock(profile, part.method, in_scope).items():
        if clock == HOST_CLOCK:
            continue
        host_side = [site for site in _on_clock(profile, part.method, HOST_CLOCK) if site.inner_clock == clock]
        in_calls, of_module, of_all = (
            ticks_per_run(profile, budget, part, sites).sum()
            for sites in (host_side, module_sites, _on_clock(profile, part.method, clock))
        )
        waited += in_calls * of_module / max(of_all, 1)
    return waited


def _latency(profile: Profile, budget: Budget, unit: str) -> Iterator[Measurement]:
    for part, in_scope in sites_in_scope(profile, budget).items():
        by_clock = _by_clock(profile, part.method, in_scope)
        divisors = {clock: _divisor(profile, sites[0], unit) for clock, sites in by_clock.items()}
        clocks = _clocks_to_measure(profile, budget, divisors, unit)
        for clock in clocks:
            sites = by_clock[clock]
            times = ticks_per_run(profile, budget, part, sites) / divisors[clock]
            details = [
                f"p{budget.percentile:g} of {counted(len(times), 'run')}",
                f"most in {_slowest_modules(part, sites, times)}",
            ]
            if budget.module is not None:
                others = [site for site in in_scope if site.clock not in clocks]
                details += filter(None, [listed_sites("not counted, on another clock", others)])
            value = np.percentile(times.sum(axis=1), budget.percentile)
            measured = Measurement(
                method=part.method, phase=part.phase, value=value, unit=unit, detail="; ".join(details), clock=clock
            )
            if len(times) < (needed := _runs_needed(budget.percentile)):
                detail = f"p{budget.percentile:g} takes {needed} runs after warm-up, and there are {len(times)}"
                measured = replace(measured, is_complete=False, detail=detail)
            yield _unless_vacuous(profile, budget, part, measured, in_scope)


def _runs_needed(percentile: float) -> int:
    """Return how many runs it takes to expect one above the percentile. The median and the slowest need only one."""
    return math.ceil(round(100 / (100 - percentile), 6)) if 50 < percentile < 100 else 1


def _clocks_to_measure(profile: Profile, budget: Budget, divisors: dict[str, float | None], unit: str) -> list[str]:
    """A method's latency is the host's. A module's work in a delegate must not be passed over for its few other ops."""
    readable = [clock for clock, divisor in divisors.items() if divisor]
    remedy = "Use max_ms for time and max_cycles for cycles" + hint(", or pass {clock_hz}") + "."
    unreadable = [clock for clock in divisors if clock not in (*readable, HOST_CLOCK)]
    if budget.module is not None and unreadable:
        cause = f"{budget.module} runs on the {unreadable[0]} clock, which does not count {unit}"
        raise UsageError(budget.name, cause, f"{remedy} max_share works on any clock.")
    if not readable:
        raise UsageError(budget.name, f"{profile.capture.name} does not count {unit}", remedy)
    if budget.module is not None:
        return readable
    return [HOST_CLOCK] if HOST_CLOCK in readable else readable[:1]


def _unless_vacuous(
    profile: Profile, budget: Budget, part: Part, measured: Measurement, in_scope: list[Site]
) -> Measurement:
    """Mark a measurement incomplete if it misses some of the module's work, or a delegate's clock never counted it."""
    has_time = ticks_per_run(profile, budget, part, in_scope).any(axis=0)
    timed = [in_scope[column] for column in np.flatnonzero(has_time)]
    reason = hidden_work(profile, budget, part.method, timed)
    if not reason and measured.clock != HOST_CLOCK and not any(site.clock == measured.clock for site in timed):
        reason = "the delegate logs 0 for it, as it does for a layer that it fused into another"
    if reason is None:
        return measured
    return replace(measured, is_complete=False, detail=f"not all of its time is known: {reason}")


def _by_clock(profile: Profile, method: str, sites: list[Site]) -> dict[str, list[Site]]:
    """Group the sites by clock. The clock that holds the method's work comes first."""
    by_clock = {clock: [site for site in sites if site.clock == clock] for clock in profile.clocks.of(method)}
    return {clock: on_clock for clock, on_clock in by_clock.items() if on_clock}


def _on_clock(profile: Profile, method: str, clock: str) -> list[Site]:
    return [site for site in profile.timings.sites if (site.method, site.clock) == (method, clock) and site.is_additive]


def _divisor(profile: Profile, site: Site, unit: str) -> float | None:
    """Return the site's ticks in one `unit`, or None if its clock cannot be read in that."""
    if unit == "cycles" and (site.unit or profile.units.ticks) == "cycles":
        return 1.0  # Even if their rate is known.
    divisor, shown_unit = profile.units.of(site.unit)
    return divisor if shown_unit == unit else None


def _slowest_modules(part: Part, sites: list[Site], times: np.ndarray) -> str:
    if part.phase:
        times = times[calm_runs(times)]
    slowest = pd.Series(times.mean(axis=0)).groupby(list(map(_place, sites))).sum().nlargest(NAMED_IN_DETAIL)
    return ", ".join(f"{module} ({time:.3g})" for module, time in slowest.items())


def _place(site: Site) -> str:
    return labels.module_label(site) or f"({site.op or site.kind})"
