from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import AutoWarmupOption, CaptureOptions
from etscope.cli.output import say

baseline = typer.Typer(
    help="Keep timings in a small file, to diff against later.", no_args_is_help=True, rich_markup_mode=None
)


@baseline.command()
@command
def save(
    captures: Annotated[
        list[str], typer.Argument(metavar="CAPTURE...", help="Captures of one program, or a folder of them.")
    ],
    *,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="The baseline to write.")
    ] = "etscope-baseline.json",
    warmup: AutoWarmupOption = None,
    files: CaptureOptions,
) -> None:
    """Write a baseline: layer names and times, with no weights."""
    from etscope.inspector.regression.sides import save_baseline

    save_baseline(captures, output, warmup=warmup, **files.arguments())
    say(f"Wrote {output}")
