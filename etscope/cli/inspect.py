"""`etscope inspect`: the first screen, or one table of times."""

from typing import TYPE_CHECKING, Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import (
    CaptureArgument,
    MethodOption,
    PhaseOption,
    SelectOption,
    TimeOptions,
    TopOption,
    UnitOption,
    WarmupOption,
)
from etscope.cli.output import Output

if TYPE_CHECKING:
    import pandas as pd


_DEFAULT_UNIT = "ms"
# The columns of the table by event that give way in a narrow terminal, the last one first.
_OPTIONAL_COLUMNS = (
    "instruction name fused calls method phase kind typical_time p50 p90 role outputs backend attribution "
    "p10 min max inputs typical_share clock"
).split()


@command
def inspect(
    capture: CaptureArgument,
    *,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="WHAT", help="A full table by event, op, module, source, backend, method, phase, run or span."
        ),
    ] = None,
    method: MethodOption = None,
    phase: PhaseOption = None,
    select: SelectOption = None,
    warmup: WarmupOption = 0,
    module: Annotated[str | None, typer.Option(metavar="PATTERN", help="Only what lies inside this module.")] = None,
    top: TopOption = None,
    unit: UnitOption = _DEFAULT_UNIT,
    group: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Merge repeated modules, such as 'layers.*'.")
    ] = None,
    files: TimeOptions,
    out: Output,
) -> None:
    """Where does the time go?"""
    from etscope.inspector.attribution.profile import Selection
    from etscope.inspector.time.summary import summarise
    from etscope.visualization.summary import summary_text

    profile = files.open_profile(capture)
    selection = Selection(method=method, phase=phase, select=select, warmup=warmup)
    is_overview = by is None and module is None and not group
    if is_overview and out.format == "table":
        summary = summarise(profile, selection, top=top, unit=unit)
        out.write(summary_text(summary, out.width))
        return
    from etscope.inspector.time.generation import with_generation
    from etscope.inspector.time.tables import time_table  # It imports pandas.

    stands_for_the_screen = is_overview and out.format == "json"
    if not by:
        by = "module" if group else "event"
    result = time_table(profile, by, selection, module=module, top=top, unit=unit, group=group or ())
    if stands_for_the_screen:
        result = with_generation(result, profile, selection, unit)
    table = result.to_frame()
    out.table(table, optional=_optional_columns(table, by))


def _optional_columns(table: "pd.DataFrame", by: str) -> list[str]:
    """List the columns that may give way. A method, a phase or a clock stays if the rows have several."""
    optional = _OPTIONAL_COLUMNS if by == "event" else ("typical_time", "clock", "typical_share", "typical_total_time")
    varying = {name for name in ("method", "phase", "clock") if name in table and table[name].nunique() > 1}
    return [name for name in optional if name not in varying]
