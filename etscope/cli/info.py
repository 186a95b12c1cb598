from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import DataOption
from etscope.cli.output import Output


@command
def info(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A trace, ETRecord, program, weights file or bundle.")],
    *,
    data: DataOption = None,
    out: Output,
) -> None:
    """What is in this file, and why is it so large?"""
    from etscope.inspector.info import file_info
    from etscope.visualization.info import info_text

    facts = file_info(file, data)
    if out.format == "table":
        out.write(info_text(facts, out.width))
    else:
        out.table(facts.to_frame())
