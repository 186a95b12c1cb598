from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import DataOption, EtrecordOption, ImportOption, MethodOption, imported
from etscope.cli.output import ForceOption, FormatOption, Output
from etscope.cli.run_options import InputsOption, RealPlaceOptions


@command
def bisect(
    capture: Annotated[str, typer.Argument(metavar="CAPTURE", help="A program, a bundle, or a folder with one.")],
    *,
    output: Annotated[str, typer.Option("-o", metavar="FOLDER", help="Where a reproducer goes.")] = "repro",
    force: ForceOption = False,
    inputs: InputsOption = None,
    method: MethodOption = None,
    place: RealPlaceOptions,
    etrecord: EtrecordOption = None,
    data: DataOption = None,
    imports: ImportOption = None,
    format: FormatOption = None,
) -> None:
    """Which of the device's kernels is wrong? Runs parts of the program there, and writes a tiny reproducer."""
    from etscope.experiments.bisect.entry import run_bisection
    from etscope.experiments.bisect.text import bisection_junit, bisection_text
    from etscope.experiments.programs import open_program
    from etscope.inspector.numerics.result import NumericsVerdict

    out = Output(format=format)
    profile = open_program(capture, etrecord=etrecord, data=data, extensions=imported(imports))
    result = run_bisection(profile, place.place(), inputs=inputs, method=method, folder=output, force=force)
    out.table(result.to_frame(), text=lambda: bisection_text(result, out.width), junit=lambda: bisection_junit(result))
    raise typer.Exit(0 if result.verdict is NumericsVerdict.MATCH else 1)
