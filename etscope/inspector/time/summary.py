"""The first screen: per method, the latency, where it ran, and the layers that cost the most."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.attribution.phases import part_label
from etscope.inspector.attribution.profile import ALL_RUNS, Profile, Selection
from etscope.inspector.attribution.sites import Site, SiteKind
from etscope.inspector.time import labels
from etscope.inspector.time.generation import GenerationSummary, summarise_generation
from etscope.inspector.time.latency import MethodTime, by_method
from etscope.inspector.time.site_times import SiteTime, site_times, total_of
from etscope.ops.names import short_op
from etscope.support.garbage import gc_paused
from etscope.support.results import WHERE_USED

DEFAULT_LAYERS = 10
_LAYERS_PER_SECTION = 4  # So that a language model fits one screen.
_OPS_SHOWN = 2  # So that a layer's row fits a terminal.
_INFLATED = 1.5  # A layer whose mean is this many times its median owes that to a few slow calls.
_SHARE_WORTH_A_NOTE = 0.03
_DELEGATED: tuple[SiteKind, ...] = ("kernel", "delegate")


@dataclass(frozen=True, kw_only=True)
class Shares:
    """Shares of a method's time on the host's clock."""

    delegated: float
    operators: float
    framework: float


@dataclass(frozen=True, kw_only=True)
class LayerTime:
    layer: str  # A module, or in brackets what kind of work it is.
    ops: str | None
    self_time: float
    unit: str
    share: float
    source: str | None
    holds: str | None = field(default=None, metadata=WHERE_USED)  # Briefly, for an opaque delegate call.


@dataclass(frozen=True, kw_only=True)
class ClockSummary:
    clock: str
    total_time: float  # The mean per run.
    unit: str
    layers: list[LayerTime]  # Costliest first.


@dataclass(frozen=True, kw_only=True)
class MethodSummary:
    latency: MethodTime
    shares: Shares
    backends: list[str]
    clocks: list[ClockSummary]  # The one that holds the work comes first.


@dataclass(frozen=True, kw_only=True)
class Summary:
    name: str
    methods: list[MethodSummary]
    generation: GenerationSummary | None
    layers_per_section: int  # How many to show of each section of its split.
    notes: list[str]


@gc_paused()
def summarise(
    profile: Profile, selection: Selection = ALL_RUNS, *, top: int | None = None, unit: str = "ms"
) -> Summary:
    """`top` is the number of layers for each method and clock, or for each section of a language model."""
    generation = summarise_generation(profile, selection, unit)
    layers = top or (DEFAULT_LAYERS // 2 if generation else DEFAULT_LAYERS)  # Two phases share the screen.
    times = site_times(profile, selection, unit).additive()
    methods = []
    notes = profile.notes_on(selection)
    for latency in by_method(profile.timings, profile.parts(selection), replace(profile.units, wanted=unit)):
        part_times = [time for time in times if (time.site.method, time.phase) == (latency.method, latency.phase)]
        shares = Shares(
            delegated=_share(part_times, *_DELEGATED),
            operators=_share(part_times, "operator"),
            framework=_share(part_times, "framework"),
        )
        clock_names = profile.clocks.of(latency.method)
        by_clock = [[time for time in part_times if time.site.clock == clock] for clock in clock_names]
        clocks = [_on_one_clock(clock_times, layers) for clock_times in by_clock if clock_times]
        if not (generation and generation.has_split):  # That is shown without stalls.
            notes += [note for clock_times in by_clock for note in _stall_notes(clock_times, layers)]
        methods.append(MethodSummary(latency=latency, shares=shares, backends=_backends(part_times), clocks=clocks))
    return Summary(
        name=profile.capture.name,
        methods=methods,
        generation=generation,
        layers_per_section=top or _LAYERS_PER_SECTION,
        notes=notes,
    )


def _share(times: list[SiteTime], *kinds: SiteKind) -> float:
    return sum(time.share for time in times if time.site.kind in kinds and time.site.clock == HOST_CLOCK)


def _backends(times: list[SiteTime]) -> list[str]:
    delegated = [time.site for time in times if time.site.kind in _DELEGATED]
    return list(dict.fromkeys(site.backend for site in delegated if site.backend))


def _ranked_layers(times: list[SiteTime]) -> list[list[SiteTime]]:
    members: dict[Hashable, list[SiteTime]] = defaultdict(list)
    for time in sorted(times, key=lambda time: -time.self_time):
        members[_layer_key(time.site)].append(time)
    return sorted(members.values(), key=lambda layer: -total_of(layer).share)


def _stall_notes(times: list[SiteTime], top: int) -> Iterator[str]:
    """The table has means. This names the first layer that is in its place only because of a few slow calls."""
    ranked = _ranked_layers(times)
    usual = [total_of(layer).typical_time for layer in ranked]
    for place, layer in enumerate(ranked[:top]):
        mean = total_of(layer)
        usual_place = sum(time > usual[place] for time in usual)
        is_inflated = mean.self_time > _INFLATED * usual[place] > 0 and mean.share > _SHARE_WORTH_A_NOTE
        if is_inflated and usual_place > place:
            yield (
                f"A few slow runs of {part_label(layer[0].site.method, layer[0].phase)} put {_label(layer[0].site)} at "
                f"rank {place + 1} by its mean. In a typical run, which is what triage uses, it takes "
                f"{mean.typical_share:.1%} and has rank {usual_place + 1}."
            )
            return


def _on_one_clock(times: list[SiteTime], top: int) -> ClockSummary:
    ranked = _ranked_layers(times)
    return ClockSummary(
        clock=times[0].site.clock,
        total_time=total_of(times).self_time,
        unit=times[0].unit,
        layers=[_layer_time(layer) for layer in ranked[:top]],
    )


def _layer_key(site: Site) -> Hashable:
    """Sites with the same key share a row."""
    if site.is_opaque:
        return site.instruction
    if site.layer.module is not None:
        return site.layer.module, site.layer.source
    if site.is_host_side:  # All the calls' waits are one row, and so are their copies.
        return site.name
    if site.inner_clock and site.role:
        return site.role
    if site.kind == "kernel":
        return site.instruction, site.name
    if site.kind == "operator":
        return site.instruction
    return site.kind


def _layer_time(times: list[SiteTime]) -> LayerTime:
    """`times` has the costliest first."""
    main = times[0]
    total = total_of(times)
    holds = labels.held_layers(main.site)
    ops = list(dict.fromkeys(filter(None, (_work_name(time.site) for time in times))))
    shown = 1 if main.site.inner_clock and main.site.role else _OPS_SHOWN  # Those have long names, and many.
    if len(ops) > shown:
        ops = [*ops[:shown], "…"]
    return LayerTime(
        layer=_label(main.site),
        ops=", ".join(ops) or None,
        self_time=total.self_time,
        unit=main.unit,
        share=total.share,
        source=main.site.layer.source,
        holds=labels.briefly(holds) if holds else None,
    )


def _work_name(site: Site) -> str | None:
    if site.kind == "framework":
        return None
    is_only_a_family = site.name.startswith(f"{site.op} (")  # The whole name tells such kernels apart.
    if site.op and not is_only_a_family:
        return short_op("+".join([site.op, *site.fused]))
    return site.name if site.kind == "kernel" else None


def _label(site: Site) -> str:
    if site.is_opaque:
        return labels.call_label(site.instruction)
    if site.layer.module is not None:
        return site.layer.module or "(root)"
    if site.kind == "framework":
        return "(framework)"
    if site.kind == "delegate" or site.is_host_side:
        return labels.DELEGATE_CALLS
    if site.role:
        return f"({site.role})"
    return f"(instruction {site.instruction})"
