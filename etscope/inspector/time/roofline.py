"""How much work each layer is, from its shapes, beside the time that it typically takes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.attribution.sites import Site
from etscope.inspector.attribution.units import CYCLES
from etscope.inspector.time.typical_run import TypicalRun, typical_runs
from etscope.ops import kinds
from etscope.support.results import WHERE_USED, Result

_FLOPS_PER_MULTIPLY = 2.0  # Each product is also added to a sum.
_GIGA_PER_SECOND = 1e6  # 10^9 a second is this many a millisecond.
# How delegates' names for them begin.
_TRANSPOSED_KERNELS = ("Deconvolution", "ConvTranspose", "conv_transpose", "q8ta_conv2d_transposed")


class Work(NamedTuple):
    flops: float
    bytes: float  # Read and written, if each tensor is touched once.


@dataclass(frozen=True, kw_only=True)
class RooflineRow:
    """Its time and its work are those of one run."""

    method: str
    instruction: int | None
    module: str | None
    op: str | None
    source: str | None
    self_time: float
    unit: str
    share: float
    flops: float
    bytes: float
    flops_per_byte: float
    gflops: float | None  # These two are None for a delegate's cycles whose rate is unknown.
    gb_per_second: float | None
    flops_per_cycle: float | None = field(default=None, metadata=WHERE_USED)
    clock: str | None = field(default=None, metadata=WHERE_USED)


@dataclass(frozen=True, eq=False, kw_only=True)
class Roofline(Result[RooflineRow]):
    row_type = RooflineRow


def work_of(site: Site) -> Work | None:
    """Of one call of a convolution or matrix product, if its shapes are known and fixed."""
    if len(site.inputs) < 2 or not site.outputs:
        return None
    if site.operator in kinds.CONVOLUTIONS:
        multiplies = _convolution_multiplies(site)
    elif site.operator in kinds.MATRIX_PRODUCTS:
        multiplies = _matrix_multiplies(site)
    else:
        return None
    tensors = site.inputs + site.outputs
    result = site.outputs[0]
    if not multiplies or not result.numel or len(result.shape) < 2 or any(each.dynamic for each in tensors):
        return None
    return Work(flops=_FLOPS_PER_MULTIPLY * multiplies, bytes=float(sum(each.nbytes for each in tensors)))


def _convolution_multiplies(site: Site) -> float:
    """Each weight is used once at each position of the output, or of the input if it is transposed."""
    transposed = site.name.startswith(_TRANSPOSED_KERNELS) or (site.nodes and site.nodes[0].argument("transposed"))
    image = site.inputs[0] if transposed else site.outputs[0]
    if len(image.shape) < 3 or not image.numel:  # An image has a batch, channels and at least a width.
        return 0
    channels = image.shape[-1] if site.channels_last else image.shape[1]
    weights = site.inputs[1]
    return image.numel * weights.numel / channels


def _matrix_multiplies(site: Site) -> float:
    """Each element of the result takes one row of the first matrix. A bias may come before that matrix."""
    matrices = [each for each in site.inputs if len(each.shape) > 1]
    return site.outputs[0].numel * matrices[0].shape[-1] if matrices else 0


def roofline_table(profile: Profile, selection: Selection) -> Roofline:
    timings = profile.timings
    selected = profile.select(selection)
    counts = np.bincount(timings.event_site[timings.counted_events(selected)], minlength=len(timings.sites))
    calls = dict(zip(timings.sites, counts.tolist(), strict=True))
    rows = [row for typical in typical_runs(profile, selected) for row in _rows(profile, typical, calls)]
    if not rows:
        note = "No convolution or matrix product has fixed, known shapes and a time in seconds."
        return Roofline(rows=[], notes=[note])
    if any(row.clock not in (None, HOST_CLOCK) for row in rows):
        return Roofline(rows=rows, notes=["A delegate may hold its tensors in narrower types than `bytes` counts."])
    return Roofline(rows=rows)


def _rows(profile: Profile, typical: TypicalRun, calls: Mapping[Site, int]) -> Iterator[RooflineRow]:
    divisor, unit = profile.units.of(typical.unit)
    in_cycles = unit == CYCLES and typical.clock != HOST_CLOCK
    if unit != "ms" and not in_cycles:
        return
    for site in typical.sites:
        work = work_of(site)
        time = typical.time[site] / divisor
        if work is None or time <= 0:
            continue
        flops = work.flops * calls[site] / len(typical.runs)
        moved = work.bytes * calls[site] / len(typical.runs)
        yield RooflineRow(
            method=site.method,
            instruction=site.instruction,
            module=site.layer.module,
            op=site.op,
            source=site.layer.source,
            self_time=time,
            unit=unit,
            share=typical.share([site]),
            flops=flops,
            bytes=moved,
            flops_per_byte=work.flops / work.bytes,
            gflops=None if in_cycles else flops / time / _GIGA_PER_SECOND,
            gb_per_second=None if in_cycles else moved / time / _GIGA_PER_SECOND,
            flops_per_cycle=flops / time if in_cycles else None,
            clock=profile.clocks.label(typical.clock),
        )
