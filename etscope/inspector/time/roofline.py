"""How much work each layer is, from its shapes, beside the time that it typically takes."""

import numpy as np

from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.attribution.sites import Site
from etscope.inspector.time.typical_run import typical_runs
from etscope.support.frames import REAL, TEXT, WHOLE, make_table
from etscope.support.results import Table, unconverted

MATRIX_OPS = ("linear", "addmm", "mm", "bmm", "matmul")
_COLUMNS = {
    "method": TEXT,
    "instruction": WHOLE,
    "module": TEXT,
    "op": TEXT,
    "source": TEXT,
    "self_time": REAL,
    "unit": TEXT,
    "share": REAL,
}
_COLUMNS |= dict.fromkeys(("flops", "bytes", "flops_per_byte", "gflops", "gb_per_second"), REAL)


def work_of(site: Site) -> tuple[float, float] | None:
    """Operations and bytes moved by one call of a convolution or matrix product, if its shapes are known and fixed."""
    if site.op not in (*MATRIX_OPS, "convolution") or len(site.inputs) < 2 or not site.outputs:
        return None
    result, tensors = site.outputs[0], site.inputs + site.outputs
    if any(each.dynamic for each in tensors) or not result.numel or len(result.shape) < 2:
        return None
    if site.op == "convolution":
        transposed = site.name.startswith(("Deconvolution", "ConvTranspose")) or any(
            node.argument("transposed") for node in site.nodes[:1]
        )
        image = site.inputs[0] if transposed else result
        if len(image.shape) < 3 or not image.numel:
            return None
        multiplies = image.numel * site.inputs[1].numel / image.shape[-1 if site.channels_last else 1]
    else:
        multiplies = result.numel * next((each.shape[-1] for each in site.inputs if len(each.shape) > 1), 0)
    return (2.0 * multiplies, float(sum(each.nbytes for each in tensors))) if multiplies else None


def roofline_table(profile: Profile, selection: Selection) -> Table:
    timings, selected, units = profile.timings, profile.select(selection), profile.units
    (divisor, unit), rows = units.of(), []
    calls = dict(
        zip(
            timings.sites,
            np.bincount(timings.event_site[timings.counted_events(selected)], minlength=len(timings.sites)),
            strict=True,
        )
    )
    for steady in typical_runs(timings, selected) if unit == "ms" else ():
        for site in steady.sites:
            if (work := work_of(site)) and (time := steady.time[site] / divisor) > 0:
                flops, moved = (each * calls[site] / len(steady.runs) for each in work)
                row = {
                    "method": site.method,
                    "instruction": site.instruction,
                    "module": site.layer.module,
                    "op": site.op,
                    "source": site.layer.source,
                }
                row |= {"self_time": time, "unit": unit, "share": steady.share([site]), "flops": flops, "bytes": moved}  # type: ignore[dict-item]
                rows.append(
                    row
                    | {
                        "flops_per_byte": work[0] / work[1],
                        "gflops": flops / time / 1e6,
                        "gb_per_second": moved / time / 1e6,
                    }
                )
    notes = [] if rows else ["No convolution or matrix product has fixed, known shapes and a time in seconds."]
    return unconverted(make_table(rows, _COLUMNS, notes))
