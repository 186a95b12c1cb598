"""The values that one run logged, each with the instruction and the layer that it belongs to."""

from dataclasses import dataclass
from itertools import groupby
from typing import Literal

import pandas as pd

from etscope.errors import UsageError
from etscope.etdump.debug_buffer import LoggedValue, logged_value
from etscope.etdump.trace import DELEGATE_CALL, Origin, ValueKind
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.attribution.sites import Site
from etscope.inspector.attribution.timings import Timings
from etscope.support.frames import TEXT, WHOLE, make_table
from etscope.support.results import Table, unconverted
from etscope.tensors.data import TensorType

NOT_CAPTURED = (
    "Tensors were not captured in this run. Give the runtime a debug buffer (Python: debug_buffer_size; "
    "example_runner: --dump_intermediate_outputs), or use `etscope run --tensors all`."
)


@dataclass
class Captured:
    role: Literal["input", "output", "argument", "inner", "result"]  # "argument": a delegate's input or output.
    instruction: int | None
    index: int  # Among the values of that role in that call.
    site: Site | None
    inner_id: str | None  # The delegate's own id for an inner value.
    type: TensorType | None
    value: LoggedValue


def captured_values(timings: Timings, run: int) -> list[Captured]:
    runs = timings.runs
    if not 0 <= run < len(runs):
        raise UsageError(timings.capture.name, f"there is no run {run}", f"Its runs are 0 to {len(runs) - 1}.")
    trace, debug, events = runs.trace, runs.trace.debug, runs.events(run)
    model = timings.models.get(timings.methods[timings.method_of_run[run]])
    sites = {
        runs.keys[key]: timings.sites[site]
        for key, event in runs.first_events(run).items()
        if (site := timings.event_site[event]) >= 0
    }
    by_name = {(key.instruction, key.name): site for key, site in sites.items()}
    by_instruction = {site.instruction: site for site in sites.values() if site.kind != "kernel"}
    found = []

    def call_of(row: int) -> tuple[bool, int, int, int]:
        # The runtime does not mark a scalar result as one, but nothing else is logged after the run has ended.
        is_result = bool(debug.is_output[row]) or runs.whole[run] < debug.before[row] == events.stop
        inner = int(debug.name[row]) if debug.origin[row] != Origin.RUNTIME else -1
        return (True, 0, 0, -1) if is_result else (False, int(debug.instruction[row]), int(debug.before[row]), inner)

    for (is_result, instruction, _, inner), group in groupby(runs.values(run), call_of):
        rows = list(group)
        site = None if is_result else by_instruction.get(instruction)
        roles: list = ["result" if is_result else "inner" if inner >= 0 else "output"] * len(rows)
        if inner >= 0:
            site = by_name.get((instruction, trace.text(inner)))
        elif site and site.name == DELEGATE_CALL:
            outputs = (model.maps.output_counts.get(instruction) if model else None) or len(site.outputs)
            roles = (
                ["input"] * (len(rows) - outputs) + ["output"] * outputs
                if 0 < outputs <= len(rows)
                else ["argument"] * len(rows)
            )
        for position, (row, role) in enumerate(zip(rows, roles, strict=True)):
            found.append(
                Captured(
                    role,
                    None if is_result else instruction,
                    position - roles.index(role),
                    site,
                    trace.text(inner) if inner >= 0 else None,
                    trace.tensor_type(row) if debug.kind[row] >= ValueKind.TENSOR else None,
                    logged_value(trace, row, timings.capture.debug_buffer),
                )
            )
    return found


def tensor_table(profile: Profile, run: int | None) -> Table:
    profile.capture.require_unchanged()
    runs = profile.timings.runs
    first_captured = next((each for each in range(len(runs)) if runs.values(each)), 0)
    return unconverted(_tensors(profile.timings, first_captured if run is None else run))


def _tensors(timings: Timings, run: int) -> pd.DataFrame:
    values = captured_values(timings, run)
    rows = [
        {
            "run": run,
            "method": timings.methods[timings.method_of_run[run]],
            "instruction": each.instruction,
            "op": each.site and each.site.op,
            "module": each.site and each.site.layer.module,
            "role": each.role,
            "index": each.index,
            "dtype": each.type and each.type.dtype,
            "shape": each.type and each.type.shape,
            "value": each.value,
        }
        for each in values
    ]
    columns = {
        "run": "int64",
        "method": TEXT,
        "instruction": WHOLE,
        "op": TEXT,
        "module": TEXT,
        "role": TEXT,
        "index": "int64",
    }
    return make_table(rows, columns | dict.fromkeys(("dtype", "shape", "value"), TEXT), missing_notes(timings, values))


def missing_notes(timings: Timings, values: list[Captured]) -> list[str]:
    buffer, missing = timings.capture.debug_buffer, sum(each.type is not None and each.value is None for each in values)
    if not values:
        return [NOT_CAPTURED]
    if missing and buffer is None:
        return [
            f"The trace describes {missing} tensors whose values are in the debug buffer; pass it with --debug-buffer."
        ]
    if missing and buffer:
        return [
            f"{missing} tensors lie beyond the end of {buffer.name}, "
            "which is cut short or from another trace; they are null."
        ]
    return []
