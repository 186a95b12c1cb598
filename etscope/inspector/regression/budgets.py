"""`check`: measure a capture against its budgets."""

import difflib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from etscope.backends.events import HOST_CLOCK
from etscope.errors import UsageError
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.attribution.sites import Site
from etscope.inspector.regression.budget_file import LIMITS, Budget, read_budgets
from etscope.inspector.regression.sample import default_warmup
from etscope.inspector.time.tables import match_module
from etscope.support.frames import FLAG, REAL, TEXT, make_table, with_notes
from etscope.support.results import Table, unconverted

_COLUMNS = {
    "budget": TEXT,
    "method": TEXT,
    "module": TEXT,
    "actual": REAL,
    "limit": REAL,
    "unit": TEXT,
    "passed": FLAG,
    "detail": TEXT,
}
_OP_SPELLINGS = {
    "linear": ("linear", "addmm", "mm"),
    "conv2d": ("convolution",),
    "conv1d": ("convolution",),
    "max_pool2d": ("max_pool2d", "max_pool2d_with_indices"),
}
_Rows = Iterator[dict[str, Any]]


def check_budgets(inspector: Profile, source: Any) -> Table:
    name, budgets = read_budgets(source)
    rows = []
    for number, budget in enumerate(budgets, 1):
        measurer = _Measurer(inspector, budget, f"{name}, budget {number}")
        for key in (key for key in LIMITS if getattr(budget, key) is not None):
            limit = 0 if key == "no_fallback" else getattr(budget, key)
            for row in measurer.measure(key):
                passed = bool(row["actual"] >= limit if key.startswith("min_") else row["actual"] <= limit)
                rows.append({"budget": key, "module": budget.module, "limit": limit, "passed": passed} | row)
    notes = inspector.notes if inspector.capture.trace is not None else []
    return unconverted(
        with_notes(
            make_table(rows, _COLUMNS), notes, verdict="passed" if all(row["passed"] for row in rows) else "failed"
        )
    )


class _Measurer:
    def __init__(self, inspector: Profile, budget: Budget, subject: str) -> None:
        self._inspector, self._capture, self._budget, self._subject = inspector, inspector.capture, budget, subject

    def measure(self, key: str) -> _Rows:
        if key in ("max_ms", "max_cycles"):
            return self._latency(key.removeprefix("max_"))
        return getattr(self, "_" + key.removeprefix("max_").removeprefix("min_"))()

    def _methods(self, known: list[str]) -> list[str]:
        if self._budget.method not in (None, *known):
            raise UsageError(
                self._subject,
                f"{self._capture.name} has no method {self._budget.method}",
                f"It has {', '.join(known)}.",
            )
        return [name for name in known if self._budget.method in (None, name)]

    def _sites(self) -> dict[str, list[Site]]:
        """The sites in scope, for each method that has some."""
        timings, pattern = self._inspector.timings, self._budget.module
        found: dict[str, list[Site]] = {name: [] for name in self._methods(timings.methods)}
        for site in timings.sites:
            inside = pattern is None or (site.layer.module is not None and match_module(site.layer.module, pattern))
            if site.method in found and site.is_additive and inside:
                found[site.method].append(site)
        if not any(found.values()):
            modules = {site.layer.module for site in timings.sites if site.layer.module}
            close = difflib.get_close_matches(pattern or "", modules, 1)
            remedy = (
                f"Did you mean {close[0]}?"
                if close
                else "`etscope inspect --by module` lists them."
                if modules
                else "Modules need the ETRecord."
            )
            raise UsageError(self._subject, f"the module {pattern} matches nothing in {self._capture.name}", remedy)
        return {name: sites for name, sites in found.items() if sites}

    def _per_run(self, method: str, sites: list[Site]) -> np.ndarray:
        """[run, site] in ticks, after warm-up."""
        timings, manifest = self._inspector.timings, self._capture.manifest
        warmup = self._budget.warmup
        if warmup is None:
            counts = np.bincount(timings.process[timings.select(method)])
            warmup = 0 if manifest and manifest.options.get("warmup") else default_warmup(int(counts[counts > 0].min()))
        column = {site: index for index, site in enumerate(sites)}
        return timings.per_run(
            np.flatnonzero(timings.select(method, warmup)),
            np.array([column.get(site, -1) for site in timings.sites]),
            len(sites),
        )

    def _latency(self, unit: str) -> _Rows:
        units = self._inspector.units
        for method, sites in self._sites().items():
            scale = {
                site: (1.0, "cycles") if unit == "cycles" == (site.unit or units.ticks) else units.of(site.unit)
                for site in sites
            }
            clocks = [site.clock for site in sites if scale[site][1] == unit]
            if not clocks:
                raise UsageError(
                    self._subject,
                    f"{self._capture.name} does not count {unit}",
                    "Use max_ms for time and max_cycles for cycles, or pass --clock-hz.",
                )
            clock = HOST_CLOCK if HOST_CLOCK in clocks else clocks[0]
            sites = [site for site in sites if site.clock == clock]
            times = self._per_run(method, sites) / scale[sites[0]][0]
            modules = (
                pd.Series(times.mean(axis=0))
                .groupby([site.layer.module or f"({site.op or site.kind})" for site in sites])
                .sum()
                .nlargest(3)
            )
            detail = f"p{self._budget.percentile:g} of {len(times)} runs; most in " + ", ".join(
                f"{name} ({time:.3g})" for name, time in modules.items()
            )
            yield {
                "method": method,
                "actual": np.percentile(times.sum(axis=1), self._budget.percentile),
                "unit": unit,
                "detail": detail,
            }

    def _delegated_share(self) -> _Rows:
        for method, sites in self._sites().items():
            sites = [site for site in sites if site.clock == HOST_CLOCK] or sites
            times = self._per_run(method, sites).sum(axis=0)
            inside = np.array([site.kind in ("kernel", "delegate") for site in sites])
            outside = [sites[index] for index in np.argsort(-times) if sites[index].kind == "operator"]
            yield {
                "method": method,
                "actual": times[inside].sum() / times.sum() if times.sum() else float(inside.all()),
                "unit": "share",
                "detail": _listed("outside", outside),
            }

    def _no_fallback(self) -> _Rows:
        scoped, models = self._sites(), self._inspector.models.values()
        known = {site.op for site in self._inspector.timings.sites} | {
            node.op for model in models if model.graph for node in model.graph.owner
        }
        for name in self._budget.no_fallback or ():
            bare = name.removeprefix("aten::").removeprefix("aten.").partition(".")[0]
            spellings = _OP_SPELLINGS.get(bare, (bare, f"_{bare}", f"native_{bare}"))
            if known.isdisjoint(spellings):
                close = difflib.get_close_matches(bare, list(filter(None, known)), 1)
                raise UsageError(
                    self._subject,
                    f"the op {name} is nowhere in {self._capture.name}",
                    f"Did you mean {close[0]}?" if close else "`etscope inspect --by op` lists them.",
                )
            for method, sites in scoped.items():
                fallen = [site for site in sites if site.kind == "operator" and site.op in spellings]
                yield {
                    "method": method,
                    "actual": len(fallen),
                    "unit": f"{name} ops",
                    "detail": _listed("fell back", fallen),
                }

    def _planned_memory(self) -> _Rows:
        methods = self._capture.require_program("max_planned_memory").methods
        for name in self._methods(list(methods)):
            yield {"method": name, "actual": sum(methods[name].arena_sizes), "unit": "bytes"}

    def _program_size(self) -> _Rows:
        self._capture.require_program("max_program_size")
        yield {
            "actual": self._capture.files.shipped_bytes,
            "unit": "bytes",
        }

    def _output_snr_db(self) -> _Rows:
        from etscope.inspector.numerics.analysis import Request, numerics

        table = numerics(self._inspector, Request(method=self._budget.method)).to_frame()
        for method, rows in table.groupby("method", sort=False):
            graph = self._inspector.models[str(method)].graph
            outputs = rows[rows["node"].isin(graph.graph.output_names if graph else ())]
            if outputs["snr_db"].isna().all():
                raise UsageError(
                    self._subject, f"the outputs of {method} could not be compared", "`etscope numerics` says why."
                )
            first = table.attrs["first_divergence"]
            yield {
                "method": method,
                "actual": outputs["snr_db"].min(),
                "unit": "dB",
                "detail": first and f"first divergence in {first['module']}",
            }


def _listed(label: str, sites: list[Site]) -> str | None:
    names = [
        f"{site.op or site.name} in {site.layer.module or f'instruction {site.instruction}'}" for site in sites[:3]
    ]
    return f"{label}: {', '.join(names)}{', ...' * (len(sites) > 3)}" if sites else None
