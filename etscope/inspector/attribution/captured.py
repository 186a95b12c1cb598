"""The values that one run logged, each with the instruction and the layer that it belongs to."""

from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Literal, NamedTuple

from etscope.etdump.debug_buffer import LoggedValue, logged_value
from etscope.etdump.trace import DELEGATE_CALL, DebugValues, EventOrigin, ValueKind
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.attribution.sites import Site
from etscope.inspector.attribution.timings import Timings
from etscope.support.caller import hint
from etscope.support.results import Result
from etscope.tensors.data import TensorType

NOT_CAPTURED = (
    "Tensors were not captured in this run. Give the runtime a debug buffer (Python: debug_buffer_size; "
    "example_runner: --dump_intermediate_outputs), or use `etscope run --tensors all`."
)

# "argument" is a delegate's input or output, where nothing says which. "result" is the method's own output.
ValueRole = Literal["input", "output", "argument", "inner", "result"]


@dataclass(frozen=True, kw_only=True)
class CapturedValue:
    role: ValueRole
    instruction: int | None
    index: int  # Among the values of that role in that call.
    site: Site | None
    inner_id: str | None  # The delegate's own id for an inner value.
    type: TensorType | None  # None for a scalar.
    value: LoggedValue


@dataclass(frozen=True, kw_only=True)
class CapturedRow:
    run: int
    method: str
    instruction: int | None
    op: str | None
    module: str | None
    role: str
    index: int
    dtype: str | None
    shape: tuple[int, ...] | None
    value: object  # A LoggedValue.


@dataclass(frozen=True, eq=False, kw_only=True)
class Tensors(Result[CapturedRow]):
    row_type = CapturedRow
    minor_columns = ("value",)


class _LoggingCall(NamedTuple):
    """What values that were logged together have in common. The method's results have no instruction."""

    instruction: int | None = None
    next_event: int | None = None  # Tells the turns of a loop apart.
    inner_id: int | None = None  # As a code into the trace's strings.


def captured_values(timings: Timings, run: int) -> list[CapturedValue]:
    """Return the run's values, in the order in which they were logged."""
    timings.require_run(run)
    runs = timings.runs
    trace = runs.trace
    model = timings.models.get(timings.method_of(run))
    site_of_event = _sites_of_run(timings, run)
    site_of_instruction = {site.instruction: site for site in site_of_event.values() if site.kind != "kernel"}
    call_of = partial(_call_of, trace.debug, int(runs.whole[run]), runs.events(run).stop)

    values = []
    for call, group in groupby(runs.values(run), call_of):
        rows = list(group)
        inner_id = None if call.inner_id is None else trace.text(call.inner_id)
        if call.instruction is None:
            site = None
        elif inner_id is None:
            site = site_of_instruction.get(call.instruction)
        else:
            site = site_of_event.get((call.instruction, inner_id))
        roles = _roles(call, site, model, len(rows))
        for position, (row, role) in enumerate(zip(rows, roles, strict=True)):
            captured = CapturedValue(
                role=role,
                instruction=call.instruction,
                index=position - roles.index(role),
                site=site,
                inner_id=inner_id,
                type=trace.tensor_type(row) if trace.debug.kind[row] >= ValueKind.TENSOR else None,
                value=logged_value(trace, row, timings.capture.debug_buffer),
            )
            values.append(captured)
    return values


def _sites_of_run(timings: Timings, run: int) -> dict[tuple[int, str], Site]:
    """Map each event's instruction and name to its site."""
    sites = {}
    for number, event in timings.runs.first_events(run).items():
        key = timings.runs.keys[number]
        site = timings.event_site[event]
        if site >= 0:
            sites[key.instruction, key.name] = timings.sites[site]
    return sites


def _call_of(debug: DebugValues, whole_event: int, end_of_events: int, row: int) -> _LoggingCall:
    next_event = int(debug.before[row])
    # The runtime does not mark a scalar result as one, but nothing else is logged after the run has ended.
    if debug.is_output[row] or whole_event < next_event == end_of_events:
        return _LoggingCall()
    is_inner = debug.origin[row] != EventOrigin.RUNTIME and debug.name[row] >= 0
    return _LoggingCall(
        instruction=int(debug.instruction[row]),
        next_event=next_event,
        inner_id=int(debug.name[row]) if is_inner else None,
    )


def _roles(call: _LoggingCall, site: Site | None, model: MethodModel | None, count: int) -> list[ValueRole]:
    """Return the role of each of the `count` values that one call logged."""
    if call.instruction is None:
        return ["result"] * count
    if call.inner_id is not None:
        return ["inner"] * count
    if site is None or site.name != DELEGATE_CALL:
        return ["output"] * count
    # A delegate logs its inputs, then its outputs.
    recorded = model.maps.output_counts.get(call.instruction) if model else None
    outputs = recorded or len(site.outputs)
    if not 0 < outputs <= count:
        return ["argument"] * count
    first_output = count - outputs
    return ["input" if position < first_output else "output" for position in range(count)]


def tensor_table(profile: Profile, run: int | None) -> Tensors:
    """`run` is by default the first that captured any value."""
    profile.capture.require_unchanged()
    timings = profile.timings
    if run is None:
        run = next(filter(timings.runs.values, range(len(timings.runs))), 0)
    values = captured_values(timings, run)
    method = timings.method_of(run)
    rows = [
        CapturedRow(
            run=run,
            method=method,
            instruction=captured.instruction,
            op=captured.site.op if captured.site else None,
            module=captured.site.layer.module if captured.site else None,
            role=captured.role,
            index=captured.index,
            dtype=captured.type.dtype if captured.type else None,
            shape=captured.type.shape if captured.type else None,
            value=captured.value,
        )
        for captured in values
    ]
    return Tensors(rows=rows, notes=missing_notes(timings, values))


def missing_notes(timings: Timings, values: list[CapturedValue]) -> list[str]:
    """Say why there are no values, or why some tensors have none."""
    if not values:
        return [NOT_CAPTURED]
    missing = sum(captured.type is not None and captured.value is None for captured in values)
    if not missing:
        return []
    buffer = timings.capture.debug_buffer
    if buffer is None:
        advice = hint("pass it with {debug_buffer}", "put it in the folder")
        return [f"The trace describes {missing} tensors whose values are in the debug buffer; {advice}."]
    return [
        f"{missing} tensors lie beyond the end of {buffer.name}, "
        "which is cut short or from another trace; they are null."
    ]
