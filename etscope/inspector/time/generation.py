"""A language model's first screen: its first token, its speed, its growth, and where each phase's time goes."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.attribution.layer_times import LayerTimes
from etscope.inspector.attribution.phases import DECODE, Part
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.attribution.sites import Site
from etscope.inspector.attribution.token_counts import UNKNOWN
from etscope.inspector.time import labels
from etscope.inspector.time.first_token import FirstToken, first_token
from etscope.inspector.time.growth import steady_growth
from etscope.inspector.time.latency import by_phase
from etscope.inspector.time.sections import Sections, merged_blocks
from etscope.inspector.time.transformer import TransformerSection
from etscope.support.results import Table


@dataclass(frozen=True, kw_only=True)
class Growth:
    """How a decode step's time grows with its position."""

    per_position: float
    low: float  # These two bound its 99% interval.
    high: float
    unit: str
    positions: int  # From the first that ran to the last.
    section: TransformerSection | None  # The part of the step that it was measured on; None for the whole.


@dataclass(frozen=True, kw_only=True)
class LayerShare:
    layer: str  # With `*` for the number of a repeated block, whose times are added up.
    time: float
    share: float
    source: str | None  # Of its costliest event.


@dataclass(frozen=True, kw_only=True)
class SectionShare:
    section: TransformerSection
    time: float
    share: float
    layers: list[LayerShare]  # Costliest first.


@dataclass(frozen=True, kw_only=True)
class Split:
    """A typical run split by section, on the clock that holds the work."""

    clock: str
    total_time: float  # Its layers' typical times, added up. No one run need have taken that.
    median_time: float  # Of the runs as they were measured.
    unit: str
    sections: list[SectionShare]


@dataclass(frozen=True, kw_only=True)
class PhaseSummary:
    method: str
    phase: str
    tokens: int | None  # In all of its runs.
    tokens_per_second: float | None
    positions: int | None  # How many its decode steps span; None for any other phase.
    growth: Growth | None
    split: Split | None  # None unless some of its time is known to be attention's or an MLP's.


@dataclass(frozen=True, kw_only=True)
class GenerationSummary:
    first_token: FirstToken | None
    phases: list[PhaseSummary]

    @property
    def has_split(self) -> bool:
        return any(phase.split for phase in self.phases)


@dataclass(frozen=True, eq=False, kw_only=True)
class GenerationTable(Table):
    generation: GenerationSummary


def with_generation(table: Table, profile: Profile, selection: Selection, unit: str) -> Table:
    """Return the table with the first screen's facts, if the selected runs have phases."""
    generation = summarise_generation(profile, selection, unit)
    return GenerationTable(rows=table.rows, notes=table.notes, generation=generation) if generation else table


def summarise_generation(profile: Profile, selection: Selection, unit: str) -> GenerationSummary | None:
    """Return None if no selected run has a phase."""
    selected = profile.select(selection) & (profile.phases.of_run >= 0)
    if not selected.any():
        return None
    units = replace(profile.units, wanted=unit)
    parts = profile.phases.parts(selected)
    models = profile.timings.models
    methods = {part.method for part in parts} & models.keys()
    sections = {method: Sections(models[method]) for method in methods if models[method].graph}
    splits = {
        (times.method, times.phase): _split(times, sections[times.method], *units.of(times.unit))
        for times in profile.layer_times(selected)
        if times.method in sections and times.clock == profile.clocks.leading(times.method)
    }
    phases = [
        PhaseSummary(
            method=part.method,
            phase=str(part.phase),
            tokens=times.tokens,
            tokens_per_second=times.tokens_per_second,
            positions=int(np.ptp(_positions(profile, part))) + 1 if part.phase == DECODE else None,
            growth=_growth(profile, part, sections.get(part.method), *units.of()) if part.phase == DECODE else None,
            split=splits.get((part.method, part.phase)),
        )
        for part, times in zip(parts, by_phase(profile, parts, units), strict=True)
    ]
    return GenerationSummary(first_token=first_token(profile, selected, *units.of()), phases=phases)


def _positions(profile: Profile, part: Part) -> np.ndarray:
    positions = profile.phases.position[part.runs]
    return _steps_since_the_prompt(profile, part.method)[part.runs] if (positions == UNKNOWN).any() else positions


def _growth(profile: Profile, part: Part, sections: Sections | None, divisor: float, unit: str) -> Growth | None:
    """Measure growth on the whole step, or else on attention, where a cache grows and noise hides it less."""
    timings = profile.timings
    positions = _positions(profile, part)
    section = None
    slope = steady_growth(positions, timings.total[part.runs] / divisor)
    if slope is None and sections:
        section = TransformerSection.ATTENTION
        on_host = [site for site in timings.sites if (site.method, site.clock) == (part.method, HOST_CLOCK)]
        attention = [site for site in on_host if site.is_additive and sections.of(site) is section]
        slope = steady_growth(positions, timings.per_site(part.runs, attention).sum(axis=1) / divisor)
    if slope is None:
        return None
    span = int(np.ptp(positions)) + 1
    return Growth(
        per_position=slope.per_position, low=slope.low, high=slope.high, unit=unit, positions=span, section=section
    )


def _steps_since_the_prompt(profile: Profile, method: str) -> np.ndarray:
    """Count the steps before each decode run. A run of another phase, or a new process, restarts the count."""
    timings, phases = profile.timings, profile.phases
    is_decode = phases.of_run == phases.names.index(DECODE)
    is_step = is_decode & (timings.method_of_run == timings.methods.index(method))
    steps_before = np.cumsum(is_step) - is_step
    restarts = ((phases.of_run >= 0) & ~is_decode) | (np.diff(timings.process, prepend=-1) != 0)
    return steps_before - np.maximum.accumulate(np.where(restarts, steps_before, 0))


def _split(layer_times: LayerTimes, sections: Sections, divisor: float, unit: str) -> Split | None:
    names = merged_blocks(site.layer.module for site in layer_times.sites if site.layer.module)
    members: dict[TransformerSection, dict[str, list[Site]]] = {
        section: defaultdict(list) for section in TransformerSection
    }
    for site in layer_times.sites:
        members[sections.of(site)][_layer_name(site, names)].append(site)
    if not members[TransformerSection.ATTENTION] and not members[TransformerSection.MLP]:
        return None
    shares = []
    for section, by_layer in members.items():
        layers = [_layer_share(name, sites, layer_times, divisor) for name, sites in by_layer.items()]
        layers.sort(key=lambda layer: -layer.time)
        time = sum((layer.time for layer in layers), 0.0)
        share = sum((layer.share for layer in layers), 0.0)
        shares.append(SectionShare(section=section, time=time, share=share, layers=layers))
    return Split(
        clock=layer_times.clock,
        total_time=sum(section_share.time for section_share in shares),
        median_time=float(np.median(layer_times.by_run.sum(axis=1))) / divisor,
        unit=unit,
        sections=shares,
    )


def _layer_name(site: Site, names: Mapping[str, str]) -> str:
    module = site.layer.module
    if site.is_opaque and len(site.holds) != 1:
        return labels.inside(names.get(module or ""), labels.DELEGATE_CALLS)
    if module is not None:
        return names.get(module, "(root)")
    if site.kind == "framework":
        return "(framework)"
    if site.kind == "delegate" or site.is_host_side:
        return labels.DELEGATE_CALLS
    return f"({site.role or site.op or 'no layer'})"


def _layer_share(name: str, sites: list[Site], layer_times: LayerTimes, divisor: float) -> LayerShare:
    costliest = max(sites, key=layer_times.typical.__getitem__)
    time = sum(layer_times.typical[site] for site in sites) / divisor
    return LayerShare(layer=name, time=time, share=layer_times.share(sites), source=costliest.layer.source)
