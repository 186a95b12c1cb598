from collections.abc import Mapping
from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import CaptureOptions, MethodOption, TopOption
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
    files: CaptureOptions,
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
        _note_idle_flags(None, method, files, out)
        plan = memory_plan(profile, method)
        weights = weight_table(profile, method)
        kinds = kind_table(profile, method)
        allocations = allocation_table(profile)
        out.write(memory_text(kinds, plan, weights, allocations, width=out.width, top=top or _OVERVIEW_ROWS))
        return
    view = by or "tensor"
    _note_idle_flags(view, method, files, out)
    table = memory_table(profile, view, method).to_frame()
    out.table(table.head(top or len(table)), optional=[] if view == "kind" else ["method", "source"])


def _note_idle_flags(view: str | None, method: str | None, files: CaptureOptions, out: Output) -> None:
    """`view` is None for the overview, which has every table."""

    def note(reason: str, flags: Mapping[str, object]) -> None:
        for flag, value in flags.items():
            if value is not None:
                out.no_effect(flag, reason)

    about_runs = {
        "--debug-buffer": files.debug_buffer,
        "--run-methods": files.run_methods,
        "--phases": files.phases,
        "--ticks": files.ticks,
        "--clock-hz": files.clock_hz,
    }
    note("on memory, which uses no run's times or tensors", about_runs)
    if view == "allocation":
        note("with --by allocation, since allocation events name no method", {"--method": method})
        other_files = {"--etrecord": files.etrecord, "--pte": files.pte, "--bundle": files.bundle, "--data": files.data}
        note("with --by allocation, which lists only the trace's events", other_files)
    if view == "arena":
        note("with --by arena, whose rows have no module", {"--etrecord": files.etrecord})
    if view in ("tensor", "arena"):
        note(f"on the table by {view}, which lists no weights", {"--data": files.data})
