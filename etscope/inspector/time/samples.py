"""Each layer's time in each run, as one long table."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from etscope.inspector.attribution.layer_times import LayerTimes
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.attribution.units import Units
from etscope.inspector.time.labels import layer_name
from etscope.inspector.time.modules import inside_pattern
from etscope.support.frames import TEXT, WHOLE, column
from etscope.support.results import Table


@dataclass(frozen=True, eq=False, kw_only=True)
class RunSampleTable(Table):
    minor_columns = ("process", "instruction")


def sample_table(profile: Profile, selection: Selection, *, module: str | None, unit: str) -> RunSampleTable:
    all_times = profile.layer_times(profile.select(selection))
    sites = [site for times in all_times for site in times.sites]
    is_wanted = dict.fromkeys(sites, True)
    if module is not None:
        is_wanted = dict(zip(sites, inside_pattern((site.layer.module for site in sites), module), strict=True))
    units = replace(profile.units, wanted=unit)
    tables = [_samples(profile, times, [is_wanted[site] for site in times.sites], units) for times in all_times]
    table = pd.concat(tables).sort_values("run", kind="stable", ignore_index=True)
    if not profile.phases.names:
        table = table.drop(columns="phase")
    return RunSampleTable(rows=table, notes=profile.notes_on(selection))


def _samples(profile: Profile, times: LayerTimes, is_wanted: list[bool], units: Units) -> pd.DataFrame:
    divisor, unit = units.of(times.unit)
    sites = times.sites
    layers = pd.DataFrame(
        {
            "method": column([times.method] * len(sites), TEXT),
            "phase": column([times.phase] * len(sites), TEXT),
            "module": column([layer_name(site) for site in sites], TEXT),
            "op": column([site.op for site in sites], TEXT),
            "name": column([site.name for site in sites], TEXT),
            "kind": column([site.kind for site in sites], TEXT),
            "instruction": column([site.instruction for site in sites], WHOLE),
            "unit": column([unit] * len(sites), TEXT),
            "clock": column([times.clock] * len(sites), TEXT),
        }
    )
    wanted = np.flatnonzero(is_wanted)
    table = layers.take(np.tile(wanted, len(times.runs)))
    runs = np.repeat(times.runs, len(wanted))
    table.insert(0, "run", runs)
    table.insert(table.columns.get_loc("unit"), "time", times.by_run[:, wanted].ravel() / divisor)
    return table.assign(process=profile.timings.process[runs])
