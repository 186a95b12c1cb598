"""The methods, sites and runs that a budget covers."""

import difflib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from etscope.errors import UsageError
from etscope.inspector.attribution.describing import delegated_nodes
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.phases import Part
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.attribution.selection import known_phases
from etscope.inspector.attribution.sites import Site
from etscope.inspector.regression.budget_file import Budget
from etscope.inspector.regression.sampling import default_warmup
from etscope.inspector.time.labels import call_label
from etscope.inspector.time.modules import match_module
from etscope.ops import kinds

NAMED_IN_DETAIL = 3


@dataclass(frozen=True, kw_only=True)
class Measurement:
    method: str | None
    phase: str | None = None
    value: float
    unit: str
    detail: str | None = None
    clock: str | None = None  # For a time or a share.
    is_complete: bool = True  # One that is not meets no limit.


def methods_in_scope(profile: Profile, budget: Budget, known: list[str]) -> list[str]:
    if budget.method is None:
        return known
    if budget.method not in known:
        cause = f"{profile.capture.name} has no method {budget.method!r}"
        raise UsageError(budget.name, cause, f"It has {', '.join(known)}.")
    return [budget.method]


def sites_in_scope(profile: Profile, budget: Budget) -> dict[Part, list[Site]]:
    """Return the budget's sites for each method and phase that has some."""
    timings = profile.timings
    methods_in_scope(profile, budget, timings.methods)  # Refuses a method that the trace lacks.
    if budget.phase is not None and budget.phase not in profile.phases.names:
        cause = f"{profile.capture.name} has no phase {budget.phase!r}"
        raise UsageError(budget.name, cause, known_phases(profile.phases))
    parts = profile.parts(Selection(method=budget.method, phase=budget.phase, select=budget.select))
    by_method: dict[str, list[Site]] = {part.method: [] for part in parts}
    for site in timings.sites:
        if site.method in by_method and site.is_additive and is_in_module(site, budget.module):
            by_method[site.method].append(site)
    if not any(by_method.values()):
        for method in by_method:
            if hidden := hidden_work(profile, budget, method, []):
                cause = f"the module {budget.module} has no time of its own in {profile.capture.name}: {hidden}"
                remedy = "Set the budget on a module that `etscope inspect --by module` lists."
                raise UsageError(budget.name, cause, remedy)
        modules = {site.layer.module for site in timings.sites if site.layer.module}
        remedy = "Modules need the ETRecord."
        if modules:
            remedy = did_you_mean(budget.module or "", modules) or "`etscope inspect --by module` lists them."
        raise UsageError(budget.name, f"the module {budget.module} matches nothing in {profile.capture.name}", remedy)
    return {part: by_method[part.method] for part in parts if by_method[part.method]}


def unrun_methods(profile: Profile, budget: Budget) -> list[str]:
    """Return the methods that the budget covers, and that the trace has no run of."""
    program = profile.capture.program
    if program is None or budget.method or budget.phase:
        return []
    unrun = [name for name in program.working_methods if name not in profile.timings.methods]
    return [name for name in unrun if _may_have_module(profile.models.get(name), budget.module)]


def _may_have_module(model: MethodModel | None, pattern: str | None) -> bool:
    if pattern is None or model is None or model.graph is None:
        return True
    return any(node.module is not None and match_module(node.module, pattern) for node in model.graph.owner)


def is_in_module(site: Site, pattern: str | None) -> bool:
    if pattern is None:
        return True
    return site.layer.module is not None and match_module(site.layer.module, pattern)


def hidden_work(profile: Profile, budget: Budget, method: str, timed: list[Site]) -> str | None:
    """Say why the `timed` sites are not all of the budget's module's work, if a delegate keeps some out of sight."""
    if budget.module is None:
        return None
    sites = [site for site in profile.timings.sites if site.method == method]
    reasons = chain(
        _in_opaque_calls(sites, budget.module),
        _untimed_layers(profile.timings.models.get(method), sites, budget.module, timed),
    )
    return next(reasons, None)


def _in_opaque_calls(sites: list[Site], pattern: str) -> Iterator[str]:
    for call in sites:
        held = [module for module in call.holds if match_module(module, pattern)]
        if held and not is_in_module(call, pattern):
            yield f"{held[0]} is inside {call_label(call.instruction)}, a call to {call.backend} that logs no layers"


def _untimed_layers(model: MethodModel | None, sites: list[Site], pattern: str, timed: list[Site]) -> Iterator[str]:
    """Name untimed convolutions and matrix products on a delegate's clock. A fused light op costs next to nothing."""
    if model is None:
        return
    seen = {site.layer.module for site in timed} | {node.module for site in timed for node in site.nodes}
    for call in sites:
        if call.kind != "delegate" or call.inner_clock is None or call.instruction is None:
            continue
        for node in delegated_nodes(model, call.instruction):
            is_heavy = node.operator in kinds.MATRIX_PRODUCTS or node.operator in kinds.CONVOLUTIONS
            if is_heavy and node.module is not None and node.module not in seen and match_module(node.module, pattern):
                yield f"{call.backend} logs no time that is known to be the {node.op} of {node.module}"


def ticks_per_run(profile: Profile, budget: Budget, part: Part, sites: list[Site]) -> np.ndarray:
    """Return the ticks after warm-up, as [run, site]."""
    warm = profile.select(Selection(method=part.method, select=budget.select, warmup=_warmup(profile, budget, part)))
    return profile.timings.per_site(part.runs[warm[part.runs]], sites)


def _warmup(profile: Profile, budget: Budget, part: Part) -> int:
    if budget.warmup is not None:
        return budget.warmup
    if profile.capture.is_warm:
        return 0
    _, runs_per_process = np.unique(profile.timings.process[part.runs], return_counts=True)
    return default_warmup(int(runs_per_process.min()))


def did_you_mean(given: str, known: Iterable[str]) -> str | None:
    close = difflib.get_close_matches(given, list(known), 1)
    return f"Did you mean {close[0]}?" if close else None


def listed_sites(label: str, sites: list[Site]) -> str | None:
    if not sites:
        return None
    names = []
    for site in sites[:NAMED_IN_DETAIL]:
        place = site.layer.module or f"instruction {site.instruction}"
        names.append(f"{site.op or site.name} in {place}")
    if len(sites) > NAMED_IN_DETAIL:
        names.append("...")
    return f"{label}: {', '.join(names)}"
