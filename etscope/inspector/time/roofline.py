"""How much work each layer is, from its shapes, beside the time that it typically takes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.attribution.sites import Site
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.time.typical_run import typical_runs
from etscope.ops import kinds
from etscope.support.results import Result

_FLOPS_PER_MULTIPLY = 2.0  # Each product is also added to a sum.
_GIGA_PER_SECOND = 1e6  # 10^9 a second is this many a millisecond.
_TRANSPOSED_KERNELS = ("Deconvolution", "ConvTranspose")  # How delegates' names for them begin.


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
    gflops: float
    gb_per_second: float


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
    selected = profile.select(selection)
    ticks_per_ms, unit = profile.units.of()
    rows = list(_rows(profile.timings, selected, ticks_per_ms)) if unit == "ms" else []
    if not rows:
        note = "No convolution or matrix product has fixed, known shapes and a time in seconds."
        return Roofline(rows=[], notes=[note])
    return Roofline(rows=rows)


def _rows(timings: Timings, selected: np.ndarray, ticks_per_ms: float) -> Iterator[RooflineRow]:
    counts = np.bincount(timings.event_site[timings.counted_events(selected)], minlength=len(timings.sites))
    calls = dict(zip(timings.sites, counts.tolist(), strict=True))
    for typical in typical_runs(timings, selected):
        for site in typical.sites:
            work = work_of(site)
            time = typical.time[site] / ticks_per_ms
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
                unit="ms",
                share=typical.share([site]),
                flops=flops,
                bytes=moved,
                flops_per_byte=work.flops / work.bytes,
                gflops=flops / time / _GIGA_PER_SECOND,
                gb_per_second=moved / time / _GIGA_PER_SECOND,
            )
