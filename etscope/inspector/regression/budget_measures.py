"""Measure the limits that are not on time, within a budget's method and module."""

from collections.abc import Iterator

from etscope.errors import UsageError
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.regression.budget_file import Budget
from etscope.inspector.regression.budget_scope import (
    Measurement,
    did_you_mean,
    listed_sites,
    methods_in_scope,
    sites_in_scope,
)
from etscope.ops import kinds
from etscope.program.external import wanted_by_program
from etscope.support.caller import hint

_NOT_THE_DEVICES = "on the reference runtime, since nothing came from the device"


def fallbacks(profile: Profile, budget: Budget) -> Iterator[Measurement]:
    """Count the calls of each of the budget's ops that run outside a delegate."""
    in_scope = {part.method: sites for part, sites in sites_in_scope(profile, budget).items()}  # Alike in each phase.
    known = _known_ops(profile)
    for given in budget.no_fallback:
        op = given.removeprefix("aten::").removeprefix("aten.").partition(".")[0]
        spellings = _spellings(op)
        if known.isdisjoint(spellings):
            remedy = did_you_mean(op, known) or "`etscope inspect --by op` lists them."
            raise UsageError(budget.name, f"the op {given} is nowhere in {profile.capture.name}", remedy)
        for method, sites in in_scope.items():
            fallen = [site for site in sites if site.kind == "operator" and site.op in spellings]
            detail = listed_sites("fell back", fallen)
            yield Measurement(method=method, value=len(fallen), unit=f"{given} ops", detail=detail)


def planned_memory(profile: Profile, budget: Budget) -> Iterator[Measurement]:
    program = profile.capture.require_program("max_planned_memory")
    methods = program.methods
    names = methods_in_scope(profile, budget, list(methods))
    working = [name for name in names if name in program.working_methods]
    for name in working or names:
        yield Measurement(method=name, value=sum(methods[name].arena_sizes), unit="bytes")


def program_size(profile: Profile, budget: Budget) -> Iterator[Measurement]:
    """Measure the program with its external weights. Missing ones count with the size that the program gives them."""
    capture = profile.capture
    capture.require_unchanged()
    program = capture.require_program("max_program_size")
    weights = capture.external_weights
    missing = weights.missing(wanted_by_program(program, profile.extensions))
    missing_bytes = sum(weight.nbytes for weight in missing)
    detail = None
    if missing:
        remedy = hint("pass the .ptd files with {data}", "put the .ptd files in the folder")
        detail = f"{missing_bytes:,} bytes of external weights are missing; {remedy}"
    elif weights.files:
        detail = f"with {weights.file_bytes:,} bytes of external weights"
    size = sum(program.sizes.values()) + weights.file_bytes + missing_bytes
    yield Measurement(method=None, value=size, unit="bytes", detail=detail, is_complete=not missing)


def output_snr(profile: Profile, budget: Budget) -> Iterator[Measurement]:
    """Measure each method's worst output."""
    from etscope.inspector.numerics.analysis import numerics  # It imports torch.
    from etscope.inspector.numerics.request import Request

    result = numerics(profile, Request(method=budget.method))
    first = result.first_divergence
    divergence = f"first divergence in {first.module or first.op}" if first else None
    recorded = [name for name, model in profile.models.items() if model.graph and model.graph.graph.nodes]
    methods = [budget.method] if budget.method else [*recorded, *(row.method for row in result.rows)]
    for method in dict.fromkeys(methods):
        outputs = [row for row in result.rows if row.method == method and row.is_output]
        levels = [row.judged_db for row in outputs]
        if not levels or None in levels:
            cause = f"the outputs of {method} could not be compared"
            raise UsageError(budget.name, cause, "`etscope numerics` says why.")
        is_from_device = any(row.origin == "device" for row in outputs)
        detail = "; ".join(filter(None, [divergence, None if is_from_device else _NOT_THE_DEVICES])) or None
        worst = min(level for level in levels if level is not None)
        yield Measurement(method=method, value=worst, unit="dB", detail=detail)


def _known_ops(profile: Profile) -> set[str]:
    ops = {site.op for site in profile.timings.sites}
    for model in profile.models.values():
        if model.graph:
            ops.update(node.op for node in model.graph.owner)
    return {op for op in ops if op}


def _spellings(op: str) -> set[str]:
    """Return the names under which a program may run the op that a person calls `op`."""
    if op in ("conv1d", "conv2d"):
        return {"convolution"}
    if op in ("linear", "max_pool2d"):
        return {op} | {name for name, work in kinds.SAME_WORK.items() if work == op}
    return {op, f"_{op}", f"native_{op}"}
