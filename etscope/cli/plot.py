import io
from pathlib import PurePath
from typing import Annotated, Any

import typer

from etscope.cli.command import command
from etscope.cli.options import (
    BaselineOption,
    CaptureArgument,
    CaptureOptions,
    MethodOption,
    TopOption,
    WarmupOption,
)
from etscope.cli.output import say
from etscope.errors import UsageError
from etscope.files import atomic

_KINDS = ("layers", "icicle", "timeline", "latency", "distribution", "roofline", "memory", "errors", "values", "diff")


@command
def plot(
    capture: CaptureArgument,
    *,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="A .png, .svg or .pdf file.")],
    kind: Annotated[str, typer.Option(metavar="NAME", help=", ".join(_KINDS) + ".")] = "layers",
    method: MethodOption = None,
    run: Annotated[int | None, typer.Option(metavar="N", help="For timeline, errors and values.")] = None,
    warmup: WarmupOption = 0,
    top: TopOption = None,
    baseline: BaselineOption = None,
    files: CaptureOptions,
) -> None:
    """Save a plot."""
    suffix = PurePath(output).suffix.lower()[1:]
    if suffix not in ("png", "svg", "pdf"):
        raise UsageError(output, "a plot is saved as PNG, SVG or PDF", "End the name with .png, .svg or .pdf.")
    if kind not in _KINDS or (kind == "diff") != (baseline is not None):
        raise UsageError(
            "--kind",
            f"{kind} cannot be drawn as asked",
            f"Choose one of {', '.join(_KINDS)}; diff, and only diff, takes --baseline.",
        )
    from matplotlib.figure import Figure

    import etscope

    inspector = files.open(capture)
    runs: dict[str, Any] = {"method": method, "warmup": warmup}
    tables = {
        "layers": lambda: inspector.table(**runs),
        "icicle": lambda: inspector.table("module", **runs),
        "timeline": lambda: inspector.timeline(run=run, **runs),
        "latency": lambda: inspector.table("run", **runs),
        "distribution": lambda: inspector.table("run", **runs),
        "roofline": lambda: inspector.roofline(**runs),
        "memory": lambda: inspector.memory(method=method),
        "errors": lambda: inspector.numerics(method=method, run=run),
        "values": lambda: inspector.compare_values(method=method, run=run),
        "diff": lambda: etscope.diff(baseline, inspector).rows,
    }
    ranked, image = kind in ("layers", "diff"), io.BytesIO()
    figure = Figure(figsize=(10, max(4.6, 0.28 * (top or 0) * ranked)), layout="constrained")
    getattr(etscope.visualization, f"plot_{kind}")(
        tables[kind](), figure.subplots(), **({"top": top} if top and ranked else {})
    )
    figure.savefig(image, format=suffix, dpi=130)
    atomic.write(output, image.getvalue())
    say(f"Wrote {output}")
