from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import CaptureArgument, PhaseOption, SelectOption, TimeOptions
from etscope.cli.output import ForceOption, say, say_clock_notes, say_written


@command
def convert(
    capture: CaptureArgument,
    *,
    to: Annotated[str, typer.Option(metavar="perfetto|model-explorer|dot", help="The viewer.")],
    output: Annotated[str, typer.Option("-o", metavar="FILE", help="The file to write, or - for standard output.")],
    force: ForceOption = False,
    run: Annotated[list[int] | None, typer.Option(metavar="N", help="Perfetto: only these runs.")] = None,
    phase: PhaseOption = None,
    select: SelectOption = None,
    files: TimeOptions,
) -> None:
    """Write the capture for another viewer."""
    from etscope.inspector.attribution.profile import Selection
    from etscope.visualization.converters.convert import viewer_destination, write_for_viewer

    destination = viewer_destination(to, output, force=force)
    profile = files.open_profile(capture)
    notes = write_for_viewer(profile, to, destination, run, Selection(phase=phase, select=select))
    for note in notes:
        say(f"Note: {note}")
    say_clock_notes(profile)
    say_written(output)
