from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import CaptureOptions, MethodOption, TopOption
from etscope.cli.output import Output


@command
def memory(
    capture: Annotated[
        str, typer.Argument(metavar="CAPTURE_OR_PTE", help="A capture that has the program, or a program.")
    ],
    *,
    by: Annotated[
        str | None, typer.Option(metavar="WHAT", help="A full table by tensor, arena, weights or allocation.")
    ] = None,
    method: MethodOption = None,
    top: TopOption = None,
    files: CaptureOptions,
    out: Output,
) -> None:
    """What is alive at the peak?"""
    from etscope.visualization.advice import memory_text

    inspector = files.open(capture)
    table = inspector.memory(by or "tensor", method=method)
    if by is None and out.format == "table":
        out.write(
            memory_text(
                table, inspector.memory("weights", method=method), inspector.memory("allocation"), out.width, top or 8
            )
        )
    else:
        out.table(table.head(top or len(table)), optional=["method", "source"])
