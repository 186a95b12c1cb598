from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import ImportOption, MinSnrOption, imported
from etscope.cli.output import ForceOption, FormatOption, Output, say
from etscope.cli.run_options import DeviceOptions, FactoryArgument, RecipeOption


@command
def tune(
    factory: FactoryArgument,
    *,
    recipe: RecipeOption = None,
    min_snr: MinSnrOption = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Many real inputs: .npz, .npy or .pt. Half are held out from calibration."),
    ] = None,
    minimize: Annotated[str, typer.Option(metavar="time|size", help="What to make least.")] = "time",
    metric: Annotated[
        str | None, typer.Option(metavar="MODULE.py:FUNCTION", help="Your own measure of accuracy; higher is better.")
    ] = None,
    min_score: Annotated[float | None, typer.Option(metavar="X", help="The least that --metric may give.")] = None,
    output: Annotated[str, typer.Option("-o", metavar="FOLDER", help="Where the program and export.py go.")] = "tuned",
    force: ForceOption = False,
    place: DeviceOptions,
    imports: ImportOption = None,
    format: FormatOption = None,
) -> None:
    """Which precision should each layer have? Finds the fastest or smallest program that keeps an accuracy."""
    from etscope.experiments.tune.accuracy import Floor
    from etscope.experiments.tune.entry import run_tuning
    from etscope.experiments.tune.text import tuning_junit, tuning_text
    from etscope.support.results import PassOrFail
    from etscope.workflows.factory import load_function

    out = Output(format=format)
    extensions = imported(imports)
    measure = load_function(metric, "Name it as in metrics.py:accuracy.")[1] if metric else None
    floor = Floor(min_snr_db=min_snr, metric=measure, min_score=min_score)
    result = run_tuning(factory, inputs, floor, minimize, place.place(), output, extensions, recipe=recipe, force=force)
    out.table(result.to_frame(), text=lambda: tuning_text(result, out.width), junit=lambda: tuning_junit(result))
    if result.verdict is PassOrFail.FAILED:
        raise typer.Exit(1)
    say(f"Saved the program, its capture, export.py and tradeoff.png in {output}")
