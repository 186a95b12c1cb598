"""Triage's entry points: the findings, and which ops were delegated."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.attribution.layer_times import LayerTimes
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.attribution.units import CYCLES
from etscope.inspector.triage import memory
from etscope.inspector.triage.context import MIN_SPREAD_SHARE, RuleContext
from etscope.inspector.triage.delegation import DelegationRow, delegation_rows
from etscope.inspector.triage.finding import Finding, FindingTopic
from etscope.inspector.triage.rules import apply_rules
from etscope.inspector.triage.untraced import NO_TRACE, untraced_triage
from etscope.support.garbage import gc_paused
from etscope.support.notes import Note, NoteCode
from etscope.support.results import INTERNAL, Result
from etscope.support.wording import counted, listed

_MIN_SHARE_OF_RUN = 0.02  # Most of an accelerator's time is worth no finding if the run hardly waits for it.
_NOTHING_SEEN = "No findings outside the delegate calls that log no layers, and triage cannot look inside those."
_NOTHING_NOTABLE = "No findings: nothing that triage looks for takes a notable share of the time."
_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, kw_only=True)
class Triage(Result[Finding]):
    """The findings about time, then memory, then the measurement; each costliest first."""

    row_type = Finding
    minor_columns = ("instruction", "op", "about")
    delegation: Sequence[DelegationRow]
    # What to say in place of findings, if the time is on a delegate's clock or inside opaque calls.
    in_place_of_findings: str | None = field(default=None, metadata=INTERNAL)

    def conclusion(self) -> list[str]:
        if not self.rows:
            return [self.in_place_of_findings or _NOTHING_NOTABLE]
        return [f"{counted(len(self.rows), 'finding')}, the costliest first."]


@dataclass(frozen=True, eq=False, kw_only=True)
class Delegation(Result[DelegationRow]):
    row_type = DelegationRow


@gc_paused()
def triage(profile: Profile, selection: Selection) -> Triage:
    if profile.timings_if_any is None:
        findings, ops = untraced_triage(profile, selection.method)
        return Triage(rows=findings, delegation=ops, in_place_of_findings="Every op is delegated.", notes=[NO_TRACE])
    runs = profile.layer_times(profile.select(selection))
    weighed = []
    for layer_times in runs:
        label = layer_times.label
        _log.debug("Applying triage's rules to %d runs of %s on %s", len(layer_times.runs), label, layer_times.clock)
        on_each_clock = {other.clock: other for other in runs if other.label == label}
        weighed += _weighed_findings(RuleContext(profile=profile, layer_times=layer_times, on_each_clock=on_each_clock))
    for rule in (memory.find_weights_stored_twice, memory.find_blown_up_plans):
        weighed += [(finding.bytes or 0, finding) for finding in rule(profile, runs)]
    weighed.sort(key=lambda pair: (list(FindingTopic).index(pair[1].about), -pair[0]))
    unseen = [note for layer_times in runs for note in _unseen_time_notes(layer_times)]
    return Triage(
        rows=[finding for _, finding in weighed],
        delegation=delegation_rows(profile, runs),
        in_place_of_findings=_NOTHING_SEEN if unseen else _evenly_spread(profile, runs),
        notes=[
            *(Note(note, NoteCode.LIMIT_OF_TRIAGE) for note in (*unseen, *_lone_run_notes(profile, runs))),
            *profile.notes_on(selection),
        ],
    )


def delegation_table(profile: Profile, selection: Selection) -> Delegation:
    if profile.timings_if_any is None:
        return Delegation(rows=untraced_triage(profile, selection.method)[1], notes=[NO_TRACE])
    runs = profile.layer_times(profile.select(selection))
    return Delegation(rows=delegation_rows(profile, runs), notes=profile.notes_on(selection))


def _weighed_findings(context: RuleContext) -> list[tuple[float, Finding]]:
    """Pair each finding with its part of the host's run, by which findings on different clocks are ranked."""
    layer_times = context.layer_times
    if layer_times.clock == HOST_CLOCK:
        return [(finding.share, finding) for finding in apply_rules(context)]
    weight = context.profile.clocks.weight(layer_times.method, layer_times.clock)
    weighed = [(finding.share * weight, finding) for finding in apply_rules(context)]
    return [(share, finding) for share, finding in weighed if share >= _MIN_SHARE_OF_RUN]


def _evenly_spread(profile: Profile, runs: list[LayerTimes]) -> str | None:
    for layer_times in runs:
        if layer_times.clock != HOST_CLOCK and layer_times.clock == profile.clocks.leading(layer_times.method):
            site = max(layer_times.sites, key=layer_times.typical.__getitem__)
            place = f" in {site.layer.module}" if site.layer.module else ""
            return (
                f"The work of {layer_times.label} is on the {layer_times.clock} clock, and nothing there stands out. "
                f"The costliest kernel is {site.op or site.name}{place}, with {layer_times.share([site]):.1%}."
            )
    return None


def _lone_run_notes(profile: Profile, runs: list[LayerTimes]) -> Iterator[str]:
    is_first = profile.timings.ordinal() == 0
    for layer_times in runs:
        if len(layer_times.runs) != 1:
            continue
        if layer_times.phase and is_first[layer_times.runs[0]] and not profile.capture.is_warm:
            yield (
                f"The one run of {layer_times.label} is also the first after loading, so its findings may be of costs "
                "that come only once. Trace a second prompt to tell."
            )
        elif layer_times.clock == HOST_CLOCK and profile.units.ticks != CYCLES:
            doubt = "in which a stall cannot be told from a slow layer"
            yield f"{layer_times.label} has one run, {doubt}. Trace 10 or more."


def _unseen_time_notes(layer_times: LayerTimes) -> Iterator[str]:
    opaque = [site for site in layer_times.sites if site.is_opaque]
    share = layer_times.share(opaque)
    if share >= MIN_SPREAD_SHARE:
        backends = listed(site.backend or "" for site in opaque)
        yield (
            f"{share:.1%} of {layer_times.label} is in calls to {backends} that log no layers, so triage cannot look "
            "inside them. Turn on the backend's profiling, or use its vendor's profiler."
        )
