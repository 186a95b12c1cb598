from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import (
    CaptureArgument,
    CaptureOptions,
    MethodOption,
    TopOption,
    UnitOption,
    WarmupOption,
)
from etscope.cli.output import Output

_OPTIONAL = (
    "instruction",
    "name",
    "fused",
    "calls",
    "method",
    "kind",
    "p50",
    "p90",
    "role",
    "outputs",
    "backend",
    "attribution",
    "p10",
    "min",
    "max",
    "inputs",
    "clock",
)


@command
def inspect(
    capture: CaptureArgument,
    *,
    by: Annotated[
        str | None,
        typer.Option(metavar="WHAT", help="A full table by event, op, module, source, backend, method, run or span."),
    ] = None,
    method: MethodOption = None,
    warmup: WarmupOption = 0,
    top: TopOption = None,
    unit: UnitOption = "ms",
    group: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Merge repeated modules, such as 'layers.*'.")
    ] = None,
    files: CaptureOptions,
    out: Output,
) -> None:
    """Where does the time go?"""
    from etscope.inspector.attribution.profile import Selection
    from etscope.inspector.inspector import profile_of
    from etscope.inspector.time.summary import summarise
    from etscope.visualization.summary import summary_text

    inspector = files.open(capture)
    if by is None and not group and out.format == "table":
        out.write(
            summary_text(
                summarise(profile_of(inspector), Selection(method=method, warmup=warmup), top=top or 10, unit=unit),
                out.width,
            )
        )
        return
    by = by or ("module" if group else "event")
    table = inspector.table(by, method=method, warmup=warmup, top=top, unit=unit, group=group or ())
    several = "method" in table and table["method"].nunique() > 1
    optional = [name for name in _OPTIONAL if name != by and not (name == "method" and several)]
    out.table(table, optional=optional if by == "event" else ["clock"])
