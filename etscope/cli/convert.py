from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import CaptureArgument, CaptureOptions, PhaseOption, SelectOption
from etscope.cli.output import say, say_clock_notes, say_written


@command
def convert(
    capture: CaptureArgument,
    *,
    to: Annotated[str, typer.Option(metavar="perfetto|model-explorer|dot", help="The viewer.")],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="The file to write, or - for standard output.")
    ],
    run: Annotated[list[int] | None, typer.Option(metavar="N", help="Perfetto: only these runs.")] = None,
    phase: PhaseOption = None,
    select: SelectOption = None,
    files: CaptureOptions,
) -> None:
    """Write the capture for another viewer."""
    from etscope.inspector.attribution.profile import Selection
    from etscope.visualization.converters.convert import require_viewer_path, write_for_viewer

    require_viewer_path(to, output)
    profile = files.open_profile(capture)
    notes = write_for_viewer(profile, to, output, run, Selection(phase=phase, select=select))
    for note in notes:
        say(f"Note: {note}")
    say_clock_notes(profile)
    say_written(output)
