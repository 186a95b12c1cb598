from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import CaptureArgument, CaptureOptions
from etscope.cli.output import Output


@command
def check(
    capture: CaptureArgument,
    *,
    budgets: Annotated[str, typer.Option(metavar="FILE.toml", help="The budgets.")] = "pyproject.toml",
    files: CaptureOptions,
    out: Output,
) -> None:
    """Is it within budget? Exits 1 if not."""
    from etscope.visualization.comparisons import budget_junit, budget_text

    table = files.open(capture).check(budgets)
    out.table(table, text=lambda: budget_text(table, out.width), junit=lambda: budget_junit(table))
    raise typer.Exit(table.attrs["verdict"] != "passed")
