from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import BaselineOption, CaptureArgument, CaptureOptions, PhaseOption, SelectOption, WarmupOption
from etscope.cli.output import ForceOption, no_effect_note, say, say_written


@command
def report(
    capture: CaptureArgument,
    *,
    output: Annotated[
        str, typer.Option("-o", metavar="FILE.html", help="The page to write, or - for standard output.")
    ] = "report.html",
    force: ForceOption = False,
    baseline: BaselineOption = None,
    phase: PhaseOption = None,
    select: SelectOption = None,
    warmup: WarmupOption = 0,
    values: Annotated[bool, typer.Option("--values", help="Include a sample of one tensor's values.")] = False,
    files: CaptureOptions,
) -> None:
    """Write one HTML file that needs no network."""
    from etscope.inspector.attribution.profile import Selection
    from etscope.visualization.report.data import report_data
    from etscope.visualization.report.writing import report_destination, report_page

    destination = report_destination(output, force=force)
    profile = files.open_profile(capture)
    selection = Selection(phase=phase, select=select, warmup=warmup)
    comparison = None if baseline is None else files.compare(profile, baseline, selection)
    data = report_data(profile, selection, comparison=comparison, values=values)
    destination.write(report_page(profile, data))
    if values and "numerics" not in data:
        reason = "here: the report has no numerics, which need the ETRecord and captured tensors"
        say(f"Note: {no_effect_note('--values', reason)}")
    say_written(output)
