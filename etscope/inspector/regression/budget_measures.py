"""Measure what each kind of limit bounds, within a budget's method and module."""

import difflib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from etscope.backends.events import HOST_CLOCK
from etscope.errors import UsageError
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.attribution.sites import Site
from etscope.inspector.regression.budget_file import Budget
from etscope.inspector.regression.sampling import default_warmup
from etscope.inspector.time.tables import match_module
from etscope.ops import kinds
from etscope.program.external import wanted_by_program
from etscope.support.caller import hint

_NAMED_IN_DETAIL = 3


@dataclass(frozen=True, kw_only=True)
class Measurement:
    method: str | None
    value: float
    unit: str
    detail: str | None = None
    is_complete: bool = True  # One that is not meets no limit.


def milliseconds(profile: Profile, budget: Budget) -> Iterator[Measurement]:
    return _latency(profile, budget, "ms")


def cycles(profile: Profile, budget: Budget) -> Iterator[Measurement]:
    return _latency(profile, budget, "cycles")


def delegated_share(profile: Profile, budget: Budget) -> Iterator[Measurement]:
    for method, on_any_clock in _sites_in_scope(profile, budget).items():
        sites = [site for site in on_any_clock if site.clock == HOST_CLOCK] or on_any_clock
        ticks = _ticks_per_run(profile, budget, method, sites).sum(axis=0)
        delegated = np.array([site.kind in ("kernel", "delegate") for site in sites])
        share = ticks[delegated].sum() / ticks.sum() if ticks.sum() else float(delegated.all())
        slowest_outside = [sites[index] for index in np.argsort(-ticks) if sites[index].kind == "operator"]
        yield Measurement(method=method, value=share, unit="share", detail=_listed("outside", slowest_outside))


def fallbacks(profile: Profile, budget: Budget) -> Iterator[Measurement]:
    """How many calls of each of the budget's ops run outside a delegate."""
    in_scope = _sites_in_scope(profile, budget)
    known = _known_ops(profile)
    for given in budget.no_fallback:
        op = given.removeprefix("aten::").removeprefix("aten.").partition(".")[0]
        spellings = _spellings(op)
        if known.isdisjoint(spellings):
            remedy = _did_you_mean(op, known) or "`etscope inspect --by op` lists them."
            raise UsageError(budget.name, f"the op {given} is nowhere in {profile.capture.name}", remedy)
        for method, sites in in_scope.items():
            fallen = [site for site in sites if site.kind == "operator" and site.op in spellings]
            yield Measurement(
                method=method, value=len(fallen), unit=f"{given} ops", detail=_listed("fell back", fallen)
            )


def planned_memory(profile: Profile, budget: Budget) -> Iterator[Measurement]:
    methods = profile.capture.require_program("max_planned_memory").methods
    for name in _methods_in_scope(profile, budget, list(methods)):
        yield Measurement(method=name, value=sum(methods[name].arena_sizes), unit="bytes")


def program_size(profile: Profile, budget: Budget) -> Iterator[Measurement]:
    """With its external weights. Those that are missing count with the size that the program gives them."""
    capture = profile.capture
    capture.require_unchanged()
    program = capture.require_program("max_program_size")
    weights = capture.external_weights
    missing = weights.missing(wanted_by_program(program, profile.extensions))
    missing_bytes = sum(each.nbytes for each in missing)
    detail = None
    if missing:
        remedy = hint("pass the .ptd files with {data}", "put the .ptd files in the folder")
        detail = f"{missing_bytes:,} bytes of external weights are missing; {remedy}"
    elif weights.files:
        detail = f"with {weights.file_bytes:,} bytes of external weights"
    size = sum(program.sizes.values()) + weights.file_bytes + missing_bytes
    yield Measurement(method=None, value=size, unit="bytes", detail=detail, is_complete=not missing)


def output_snr(profile: Profile, budget: Budget) -> Iterator[Measurement]:
    """Of each method's worst output."""
    from etscope.inspector.numerics.analysis import numerics  # It imports torch.
    from etscope.inspector.numerics.request import Request

    result = numerics(profile, Request(method=budget.method))
    first = result.first_divergence
    detail = f"first divergence in {first.module or first.op}" if first else None
    for method in dict.fromkeys(row.method for row in result.rows):
        outputs = [row for row in result.rows if row.method == method and row.is_output]
        levels = [
            row.local_snr_db if row.snr_db is None and row.status == "diverged" else row.snr_db for row in outputs
        ]
        if not levels or None in levels:
            cause = f"the outputs of {method} could not be compared"
            raise UsageError(budget.name, cause, "`etscope numerics` says why.")
        yield Measurement(method=method, value=min(level or 0.0 for level in levels), unit="dB", detail=detail)


def _latency(profile: Profile, budget: Budget, unit: str) -> Iterator[Measurement]:
    for method, on_any_clock in _sites_in_scope(profile, budget).items():
        divisors = _divisor_by_clock(profile, on_any_clock, unit)
        if not divisors:
            remedy = "Use max_ms for time and max_cycles for cycles" + hint(", or pass {clock_hz}") + "."
            raise UsageError(budget.name, f"{profile.capture.name} does not count {unit}", remedy)
        clock = HOST_CLOCK if HOST_CLOCK in divisors else next(iter(divisors))
        sites = [site for site in on_any_clock if site.clock == clock]
        times = _ticks_per_run(profile, budget, method, sites) / divisors[clock]
        yield Measurement(
            method=method,
            value=np.percentile(times.sum(axis=1), budget.percentile),
            unit=unit,
            detail=f"p{budget.percentile:g} of {len(times)} runs; most in {_slowest_modules(sites, times)}",
        )


def _divisor_by_clock(profile: Profile, sites: list[Site], unit: str) -> dict[str, float]:
    """The ticks in one `unit`, for each of the sites' clocks that can be read in it."""
    divisors: dict[str, float] = {}
    for site in sites:
        divisor, shown_unit = profile.units.of(site.unit)
        if unit == "cycles" and (site.unit or profile.units.ticks) == "cycles":
            divisors.setdefault(site.clock, 1.0)  # Even if their rate is known.
        elif shown_unit == unit:
            divisors.setdefault(site.clock, divisor)
    return divisors


def _slowest_modules(sites: list[Site], times: np.ndarray) -> str:
    modules = [site.layer.module or f"({site.op or site.kind})" for site in sites]
    slowest = pd.Series(times.mean(axis=0)).groupby(modules).sum().nlargest(_NAMED_IN_DETAIL)
    return ", ".join(f"{module} ({time:.3g})" for module, time in slowest.items())


def _known_ops(profile: Profile) -> set[str]:
    ops = {site.op for site in profile.timings.sites}
    for model in profile.models.values():
        if model.graph:
            ops.update(node.op for node in model.graph.owner)
    return {op for op in ops if op}


def _spellings(op: str) -> set[str]:
    """The names under which a program may run the op that a person calls `op`."""
    if op in ("conv1d", "conv2d"):
        return {"convolution"}
    if op in ("linear", "max_pool2d"):
        return {op} | {name for name, work in kinds.SAME_WORK.items() if work == op}
    return {op, f"_{op}", f"native_{op}"}


def _methods_in_scope(profile: Profile, budget: Budget, known: list[str]) -> list[str]:
    if budget.method is None:
        return known
    if budget.method not in known:
        cause = f"{profile.capture.name} has no method {budget.method!r}"
        raise UsageError(budget.name, cause, f"It has {', '.join(known)}.")
    return [budget.method]


def _sites_in_scope(profile: Profile, budget: Budget) -> dict[str, list[Site]]:
    """For each method that has some."""
    timings = profile.timings
    found: dict[str, list[Site]] = {method: [] for method in _methods_in_scope(profile, budget, timings.methods)}
    for site in timings.sites:
        if site.method in found and site.is_additive and _is_in_module(site, budget.module):
            found[site.method].append(site)
    if not any(found.values()):
        modules = {site.layer.module for site in timings.sites if site.layer.module}
        remedy = "Modules need the ETRecord."
        if modules:
            remedy = _did_you_mean(budget.module or "", modules) or "`etscope inspect --by module` lists them."
        raise UsageError(budget.name, f"the module {budget.module} matches nothing in {profile.capture.name}", remedy)
    return {method: sites for method, sites in found.items() if sites}


def _is_in_module(site: Site, pattern: str | None) -> bool:
    if pattern is None:
        return True
    return site.layer.module is not None and match_module(site.layer.module, pattern)


def _ticks_per_run(profile: Profile, budget: Budget, method: str, sites: list[Site]) -> np.ndarray:
    """[run, site], after warm-up."""
    runs = np.flatnonzero(profile.select(Selection(method=method, warmup=_warmup(profile, budget, method))))
    column = {site: index for index, site in enumerate(sites)}
    column_of_site = np.array([column.get(site, -1) for site in profile.timings.sites])
    return profile.timings.per_run(runs, column_of_site, len(sites))


def _warmup(profile: Profile, budget: Budget, method: str) -> int:
    if budget.warmup is not None:
        return budget.warmup
    if profile.capture.is_warm:
        return 0
    process_of_run = profile.timings.process[profile.select(Selection(method=method))]
    _, runs_per_process = np.unique(process_of_run, return_counts=True)
    return default_warmup(int(runs_per_process.min()))


def _did_you_mean(given: str, known: Iterable[str]) -> str | None:
    close = difflib.get_close_matches(given, list(known), 1)
    return f"Did you mean {close[0]}?" if close else None


def _listed(label: str, sites: list[Site]) -> str | None:
    if not sites:
        return None
    names = []
    for site in sites[:_NAMED_IN_DETAIL]:
        place = site.layer.module or f"instruction {site.instruction}"
        names.append(f"{site.op or site.name} in {place}")
    if len(sites) > _NAMED_IN_DETAIL:
        names.append("...")
    return f"{label}: {', '.join(names)}"
