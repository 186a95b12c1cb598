from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import AutoWarmupOption, PhaseOption, SelectOption, TimeOptions
from etscope.cli.output import ForceOption, say_written
from etscope.cli.run_options import CommitOption, DateOption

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
        str, typer.Option("-o", metavar="FILE", help="The baseline to write, or - for standard output.")
    ] = "etscope-baseline.json",
    force: ForceOption = False,
    phase: PhaseOption = None,
    select: SelectOption = None,
    warmup: AutoWarmupOption = None,
    commit: CommitOption = None,
    date: DateOption = None,
    files: TimeOptions,
) -> None:
    """Write a baseline: layer names and times, with no weights."""
    from etscope.inspector.attribution.profile import Selection
    from etscope.inspector.regression.baseline import baseline_destination, write_baseline
    from etscope.inspector.regression.sides import open_side

    destination = baseline_destination(output, captures, force=force)
    sample = open_side(captures, warmup, files.arguments(), among=Selection(phase=phase, select=select))
    write_baseline(destination, sample, commit, date)
    say_written(output)
