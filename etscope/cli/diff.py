from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import AutoWarmupOption, CaptureOptions, TopOption
from etscope.cli.output import Output
from etscope.inspector.regression.limits import Limits

_SIDE = "A trace, a capture, a folder of captures from separate processes, or a baseline."


@command
def diff(
    base: Annotated[str, typer.Argument(metavar="BASE", help=_SIDE)],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The same.")],
    *,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on an inconclusive result too.")] = False,
    warmup: AutoWarmupOption = None,
    threshold: Annotated[
        float, typer.Option(help="The least change in a method's total that matters.")
    ] = Limits.threshold,
    layer_threshold: Annotated[float, typer.Option(help="The same for a layer.")] = Limits.layer_threshold,
    min_share: Annotated[
        float, typer.Option(help="The least part of the total that a layer's change must be.")
    ] = Limits.min_share,
    noise: Annotated[
        float, typer.Option(help="The uniform shift that one process a side cannot rule out.")
    ] = Limits.noise,
    top: TopOption = None,
    files: CaptureOptions,
    out: Output,
) -> None:
    """Did it get slower, and where? Exits 1 on a regression."""
    from etscope.inspector.regression.diff import diff as compare
    from etscope.visualization.comparisons import diff_junit, diff_markdown, diff_text

    rows = compare(
        base,
        new,
        warmup=warmup,
        threshold=threshold,
        layer_threshold=layer_threshold,
        min_share=min_share,
        noise=noise,
        **files.arguments(),
    ).rows
    out.table(
        rows.head(top) if top else rows,
        text=lambda: diff_text(rows, out.width, top or 15),
        markdown=lambda: diff_markdown(rows, top or 15),
        junit=lambda: diff_junit(rows, strict),
    )
    raise typer.Exit(rows.attrs["verdict"] == "regression" or (strict and rows.attrs["verdict"] == "inconclusive"))
