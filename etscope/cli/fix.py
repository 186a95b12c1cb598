from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import ImportOption, imported
from etscope.cli.output import ForceOption, FormatOption, Output, say
from etscope.cli.run_options import ModelArgument, RealPlaceOptions, RecipeOption, require_one_model
from etscope.files.streams import STDERR
from etscope.inspector.regression.limits import FIX_TIME_LIMIT


@command
def fix(
    factory: ModelArgument = None,
    *,
    export_command: list[str] | None,
    recipe: RecipeOption = None,
    time_limit: Annotated[
        float, typer.Option(metavar="SECONDS", help="The most for one comparison's pairs.")
    ] = FIX_TIME_LIMIT,
    output: Annotated[
        str, typer.Option("-o", metavar="FOLDER", help="Where the best program's capture goes.")
    ] = "fixed",
    force: ForceOption = False,
    place: RealPlaceOptions,
    imports: ImportOption = None,
    format: FormatOption = None,
) -> None:
    """Make it faster: rewrite what runs outside XNNPACK, and prove the gain."""
    require_one_model(factory, export_command, {"--recipe": recipe})
    from etscope.experiments.fix.entry import FixJob, fix_command, fix_model
    from etscope.experiments.fix.result import FixVerdict
    from etscope.experiments.fix.text import fixing_junit, fixing_text

    out = Output(format=format)
    job = FixJob(place=place.place(), time_limit=time_limit, folder=output, force=force, extensions=imported(imports))
    if export_command:  # A table for other programs must be alone on standard output.
        result = fix_command(export_command, job, stdout=None if out.format == "table" else STDERR)
    else:
        result = fix_model(factory, None, None, None, recipe, job)
    out.table(result.to_frame(), text=lambda: fixing_text(result, out.width), junit=lambda: fixing_junit(result))
    if result.verdict is FixVerdict.FAILED:
        raise typer.Exit(1)
    say(f"Saved the {'faster' if result.verdict is FixVerdict.FASTER else 'original'} program's capture in {output}")
