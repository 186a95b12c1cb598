"""Reduce a Profile's runs to a Sample."""

from dataclasses import replace

import numpy as np

from etscope.backends.events import HOST_CLOCK
from etscope.capture.calls import read_calls
from etscope.inspector.attribution.layer_times import quiet_times, typical_times
from etscope.inspector.attribution.notes import emulation_notes, guessed_unit_notes
from etscope.inspector.attribution.phases import Part
from etscope.inspector.attribution.profile import ALL_RUNS, Profile, Selection
from etscope.inspector.attribution.sites import Site
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.attribution.token_counts import UNKNOWN
from etscope.inspector.regression.costs import costs_of
from etscope.inspector.regression.sample import (
    TIME_FIELDS,
    LayerKey,
    ProgramFacts,
    SideSample,
    Track,
    TrackKey,
    TrackLayer,
)
from etscope.inspector.regression.statistics import MAD_TO_SIGMA
from etscope.inspector.time.labels import held_layers

# By default an eighth of the runs are warm-up, and at most five.
_RUNS_PER_WARMUP_RUN = 8
_LONGEST_WARMUP = 5

_QUARTILE = 0.25
_QUIET_ERROR = 2.2  # From the gap between the quiet time and the quartile to the former's standard error, for one run.
_MEDIAN_ERROR = 1.2533 * MAD_TO_SIGMA  # From the median absolute deviation to the median's standard error, likewise.

_RUNS_FOR_RESOLUTION = 200  # Bounds the work of finding the clock's step in a long trace.
COARSEST_STEP = 1000  # In ticks: XNNPACK counts whole microseconds, on a clock of nanoseconds.


def sample_of(profile: Profile, warmup: int | None, among: Selection = ALL_RUNS) -> SideSample:
    """`warmup` is the number of runs to drop from each process, or None for the default. `among`'s own is not used."""
    profile.require_running_clock()
    timings = profile.timings
    selection = replace(among, warmup=warmup or 0)
    tracks = {}
    for part in profile.parts(selection):
        processes = _runs_by_process(profile, part, warmup)
        for clock in profile.clocks.of(part.method):
            key = TrackKey(part.method, clock, part.phase)
            tracks[key] = _track(profile, key, processes)
    return SideSample(
        name=profile.capture.name,
        runtime=profile.capture.runtime,
        cpu=profile.capture.cpu,
        captures_tensors=bool((timings.runs.has_tensors & timings.timed).any()),
        tracks=tracks,
        pairing=profile.capture.pairing,
        program=facts_of(profile) if profile.capture.pairing else None,
        gate=profile.capture.options.get("gate", {}),
        fingerprint=profile.capture.manifest.program if profile.capture.manifest else "",
        origin=profile.capture.origin,
        costs=costs_of(profile),
        notes=[
            *guessed_unit_notes(profile.units),
            *emulation_notes(profile.capture),
            *profile.capture.notes,
            *profile.notes_on_runs(selection),
        ],
    )


def facts_of(profile: Profile) -> ProgramFacts | None:
    capture = profile.capture
    if capture.program is None:
        return None
    return ProgramFacts(
        program=capture.program,
        calls=list(read_calls(capture.files.calls).values()) if capture.files.calls else [],
        asked_methods=capture.options.get("methods", ()),
        extensions=profile.extensions,
    )


def default_warmup(runs: int) -> int:
    """Drop at least one run, unless that is the only one."""
    return min(_LONGEST_WARMUP, max(1, runs // _RUNS_PER_WARMUP_RUN), runs - 1)


def _runs_by_process(profile: Profile, part: Part, warmup: int | None) -> list[np.ndarray]:
    """Return the numbers of a part's runs after warm-up, for each process that has some."""
    process_of_run = profile.timings.process[part.runs]
    processes = [part.runs[process_of_run == process] for process in np.unique(process_of_run)]
    if warmup is None and not profile.capture.is_warm:
        return [runs[default_warmup(len(runs)) :] for runs in processes]
    return processes


def _track(profile: Profile, key: TrackKey, processes: list[np.ndarray]) -> Track:
    timings = profile.timings
    sites = [site for site in timings.sites if (site.method, site.clock) == key[:2] and site.is_additive]
    ticks = timings.per_site(np.concatenate(processes), sites)

    counted_unit = None if key.clock == HOST_CLOCK else sites[0].unit
    divisor, unit = profile.units.of(counted_unit)
    run_counts = np.array([len(runs) for runs in processes])
    counts_cycles = (counted_unit or profile.units.ticks) == "cycles"
    resolution = _resolution(ticks)
    if counts_cycles:  # A count that repeats exactly is its own divisor, and says nothing of the clock's step.
        resolution[np.ptp(ticks[:_RUNS_FOR_RESOLUTION], axis=0) == 0] = 1
    by_process = np.split(ticks, np.cumsum(run_counts)[:-1])
    totals, layer_times = zip(*map(_reduce_process, by_process), strict=True)
    tokens = profile.phases.tokens[np.concatenate(processes)]
    return Track(
        unit=unit,
        counts_cycles=counts_cycles,
        layers=[_layer(site) for site in sites],
        resolution=resolution / divisor,
        runs=run_counts,
        total=np.array(totals) / divisor,
        times=np.array(layer_times) / divisor,
        tokens=None if (tokens == UNKNOWN).any() else float(tokens.mean()),
        by_run=[times / divisor for times in by_process] if profile.capture.pairing else (),
        opaque_calls={site.instruction: held_layers(site) for site in sites if site.is_opaque},
        ran_as_one=_ran_as_one(profile.timings, sites, int(processes[0][0])),
    )


def _ran_as_one(timings: Timings, sites: list[Site], run: int) -> list[set[LayerKey]]:
    charging = [site for site in sites if site.charged_keys]
    if not charging:
        return []
    first_events = timings.runs.first_events(run)
    site_of_key = {key: timings.sites[timings.event_site[event]] for key, event in first_events.items()}
    groups: dict[frozenset[int], list[Site]] = {}
    for site in charging:
        keys = frozenset(key for key, _ in site.charged_keys)
        groups.setdefault(keys, [site_of_key[key] for key in keys & site_of_key.keys()]).append(site)
    return [{_layer(site).key for site in group} for group in groups.values()]


def _layer(site: Site) -> TrackLayer:
    return TrackLayer(
        instruction=site.instruction,
        name=site.name,
        kind=site.kind,
        backend=site.backend,
        op=site.op,
        module=site.layer.module,
        source=site.layer.source,
        role=site.role,
        fused=", ".join(site.fused) or None,
    )


def _resolution(ticks: np.ndarray) -> np.ndarray:
    """Return each layer's clock step: the greatest common divisor of its times."""
    coarsest = COARSEST_STEP if len(ticks) > 1 else 1  # One run's time is its own divisor.
    step = np.gcd.reduce(ticks[:_RUNS_FOR_RESOLUTION].astype(np.int64), axis=0).clip(max=coarsest)
    # A layer that never took any time borrows the coarsest step of the others.
    return np.where(step > 0, step, step.max(initial=1))


def _reduce_process(ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Reduce one process's [run, layer] times to TOTAL_FIELDS and to [TIME_FIELDS, layer]."""
    run_totals = ticks.sum(axis=1)
    layers = _time_fields(ticks)
    median, median_error, _, quiet_error = _time_fields(run_totals[:, None])[:, 0]
    # No one run is quiet throughout, but each layer has been at some time.
    quiet = layers[TIME_FIELDS.index("quiet")].sum()
    return np.array([median, median_error, quiet, quiet_error, run_totals.min(), run_totals.max()]), layers


def _time_fields(by_run: np.ndarray) -> np.ndarray:
    typical = typical_times(by_run)
    quiet = quiet_times(by_run, typical)
    typical_error = _MEDIAN_ERROR * np.median(np.abs(by_run - typical), axis=0, overwrite_input=True)
    quiet_error = _QUIET_ERROR * np.abs(np.quantile(by_run, _QUARTILE, axis=0, method="lower") - quiet)
    root = np.sqrt(len(by_run))
    return np.array([typical, typical_error / root, quiet, quiet_error / root])
