"""One row for each layer, with its time, its memory and its error. Each is summed to the layer before the join."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from etscope.errors import EtscopeError
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.memory.plan import memory_plan
from etscope.inspector.memory.weights import weight_table
from etscope.inspector.numerics.request import Request
from etscope.inspector.numerics.result import NumericsRow, Status
from etscope.inspector.time.labels import layer_name
from etscope.inspector.time.site_times import SiteTime, site_times, total_of
from etscope.ops.names import short_op
from etscope.support.results import WHERE_USED, Result
from etscope.support.wording import listed

_NO_LAYER = "(no layer)"
_OPS_NAMED = 2  # The costliest.


@dataclass(frozen=True, kw_only=True)
class JoinedLayer:
    """A layer's figures leave out the modules inside it, so each column adds up to the method's total."""

    method: str
    phase: str | None = field(default=None, metadata=WHERE_USED)
    module: str
    ops: str | None = None
    self_time: float = 0.0
    typical_time: float = 0.0
    unit: str
    share: float = 0.0
    typical_share: float = 0.0
    weight_bytes: int | None = None
    activation_bytes: int | None = None  # Of the planned tensors that it makes.
    snr_db: float | None = None  # Of its worst tensor, like the next two.
    local_snr_db: float | None = None
    status: Status | None = None
    source: str | None = None
    clock: str


@dataclass(frozen=True, eq=False, kw_only=True)
class JoinedLayers(Result[JoinedLayer]):
    row_type = JoinedLayer
    minor_columns = ("self_time", "share", "snr_db", "source")


def layer_table(profile: Profile, selection: Selection, unit: str) -> JoinedLayers:
    times = site_times(profile, selection, unit).additive()
    notes = profile.notes_on(selection)
    checked: list[NumericsRow] = []
    if profile.capture.has_tensors_to_check:
        from etscope.inspector.numerics.analysis import numerics  # It imports torch.

        try:
            result = numerics(profile, Request(method=selection.method))
            checked = list(result.rows)
            notes += [f"Numerics: {line}" for line in result.conclusion()]
        except EtscopeError as error:
            notes.append(f"Numerics are left out: {error}")
    else:
        notes.append("There is no snr_db, which takes a capture with the ETRecord and tensors.")

    rows = []
    for part in profile.parts(selection):
        layers = _timed_layers([time for time in times if (time.site.method, time.phase) == (part.method, part.phase)])
        layers.sort(key=lambda layer: (profile.clocks.rank(part.method, layer.clock), -layer.typical_time))
        rows += _with_memory_and_error(layers, profile, [row for row in checked if row.method == part.method])
    return JoinedLayers(rows=rows, notes=notes)


def _timed_layers(times: list[SiteTime]) -> list[JoinedLayer]:
    members: dict[tuple[str, str], list[SiteTime]] = defaultdict(list)
    for time in sorted(times, key=lambda time: -time.typical_time):
        members[layer_name(time.site), time.site.clock].append(time)
    layers = []
    for (module, clock), group in members.items():
        total, costliest = total_of(group), group[0]
        ops = dict.fromkeys(short_op(op) for time in group for op in (time.site.op, *time.site.fused) if op)
        layer = JoinedLayer(
            method=costliest.site.method,
            phase=costliest.phase,
            module=module,
            ops=listed(ops, _OPS_NAMED) or None,
            self_time=total.self_time,
            typical_time=total.typical_time,
            unit=costliest.unit,
            share=total.share,
            typical_share=total.typical_share,
            source=costliest.site.layer.source,
            clock=clock,
        )
        layers.append(layer)
    return layers


def _with_memory_and_error(
    layers: list[JoinedLayer], profile: Profile, checked: list[NumericsRow]
) -> list[JoinedLayer]:
    """Add memory and error to each layer's first row. One with no time, such as a folded norm, gets a new row."""
    first = layers[0]
    has_program = profile.capture.program is not None and first.method in profile.models
    weights, activations = Counter[str](), Counter[str]()
    if has_program:
        for stored in weight_table(profile, first.method).rows:
            weights[_name(stored.module)] += stored.bytes
        for tensor in memory_plan(profile, first.method).rows:
            activations[_name(tensor.module)] += tensor.bytes
    tensors: dict[str, list[NumericsRow]] = defaultdict(list)
    for row in checked:
        tensors[_name(row.module)].append(row)

    timed = {layer.module for layer in layers}
    untimed = [module for module in dict.fromkeys([*weights, *activations, *tensors]) if module not in timed]
    layers = layers + [
        JoinedLayer(method=first.method, phase=first.phase, module=module, unit=first.unit, clock=first.clock)
        for module in untimed
    ]
    joined = []
    for layer in layers:
        compared = tensors.pop(layer.module, [])
        statuses = {row.status for row in compared}
        joined.append(
            replace(
                layer,
                weight_bytes=weights.pop(layer.module, 0) if has_program else None,
                activation_bytes=activations.pop(layer.module, 0) if has_program else None,
                snr_db=min((row.snr_db for row in compared if row.snr_db is not None), default=None),
                local_snr_db=min((row.local_snr_db for row in compared if row.local_snr_db is not None), default=None),
                status=min(statuses, key=_severity, default=None),
            )
        )
    return joined


def _severity(status: Status) -> tuple[bool, bool, str]:
    """The worst sorts first."""
    return status is not Status.DIVERGED, status is Status.MATCH, status.value


def _name(module: str | None) -> str:
    return _NO_LAYER if module is None else module
