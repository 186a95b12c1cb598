from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import BaselineOption, CaptureArgument, CaptureOptions, WarmupOption
from etscope.cli.output import say


@command
def report(
    capture: CaptureArgument,
    *,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE.html", help="The page to write.")
    ] = "report.html",
    baseline: BaselineOption = None,
    warmup: WarmupOption = 0,
    values: Annotated[bool, typer.Option("--values", help="Include a sample of one tensor's values.")] = False,
    files: CaptureOptions,
) -> None:
    """Write one HTML file that needs no network."""
    from etscope.visualization import write_report

    write_report(files.open(capture), output, baseline=baseline, warmup=warmup, values=values)
    say(f"Wrote {output}")
