from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import CaptureArgument, CaptureOptions, PhaseOption, SelectOption
from etscope.cli.output import Output


@command
def check(
    capture: CaptureArgument,
    *,
    budgets: Annotated[str, typer.Option(metavar="FILE.toml", help="The budgets.")] = "pyproject.toml",
    phase: PhaseOption = None,
    select: SelectOption = None,
    files: CaptureOptions,
    out: Output,
) -> None:
    """Is it within budget? Exits 1 if not."""
    from etscope.inspector.attribution.profile import Selection
    from etscope.inspector.regression.budgets import check_budgets
    from etscope.support.results import PassOrFail
    from etscope.visualization.budgets import budget_junit, budget_text

    profile = files.open_profile(capture)
    result = check_budgets(profile, budgets, Selection(phase=phase, select=select))
    out.table(result.to_frame(), text=lambda: budget_text(result, out.width), junit=lambda: budget_junit(result))
    if result.verdict is PassOrFail.FAILED:
        raise typer.Exit(1)
