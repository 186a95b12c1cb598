from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import FileOptions, MethodOption, TopOption
from etscope.cli.output import Output

_OVERVIEW_ROWS = 8  # In each table, unless --top says otherwise.


@command
def memory(
    capture: Annotated[
        str, typer.Argument(metavar="CAPTURE_OR_PTE", help="A capture that has the program, or a program.")
    ],
    *,
    by: Annotated[
        str | None, typer.Option(metavar="WHAT", help="A full table by tensor, arena, kind, weights or allocation.")
    ] = None,
    method: MethodOption = None,
    top: TopOption = None,
    files: FileOptions,
    out: Output,
) -> None:
    """What is alive at the peak?"""
    from etscope.inspector.memory.allocations import allocation_table
    from etscope.inspector.memory.kinds import kind_table
    from etscope.inspector.memory.plan import memory_plan
    from etscope.inspector.memory.tables import memory_table
    from etscope.inspector.memory.weights import weight_table
    from etscope.visualization.memory import memory_text

    profile = files.open_profile(capture)
    if by is None and out.format == "table":
        plan = memory_plan(profile, method)
        weights = weight_table(profile, method)
        kinds = kind_table(profile, method)
        allocations = allocation_table(profile)
        out.write(memory_text(kinds, plan, weights, allocations, width=out.width, top=top or _OVERVIEW_ROWS))
        return
    view = by or "tensor"
    if view == "allocation" and method:
        out.no_effect("--method", "with --by allocation, since allocation events name no method")
    table = memory_table(profile, view, method).to_frame()
    out.table(table.head(top or len(table)), optional=[] if view == "kind" else ["method", "source"])
