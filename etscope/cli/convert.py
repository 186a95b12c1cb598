from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import CaptureArgument, CaptureOptions
from etscope.cli.output import say


@command
def convert(
    capture: CaptureArgument,
    *,
    to: Annotated[str, typer.Option(metavar="perfetto|model-explorer|dot", help="The viewer.")],
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")],
    run: Annotated[list[int] | None, typer.Option(metavar="N", help="Perfetto: only these runs.")] = None,
    files: CaptureOptions,
) -> None:
    """Write the capture for another viewer."""
    from etscope import visualization

    for line in [*visualization.convert(files.open(capture), to, output, runs=run), f"Wrote {output}"]:
        say(line)
