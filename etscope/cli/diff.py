from typing import TYPE_CHECKING, Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import AutoWarmupOption, CaptureOptions, PhaseOption, SelectOption, TopOption
from etscope.cli.output import Output
from etscope.cli.side_flags import unused_flags
from etscope.inspector.regression.limits import Limits

if TYPE_CHECKING:
    from etscope.inspector.regression.result import Comparison

_SIDE = "A trace, a capture, a folder of captures from separate processes, or a baseline."

StrictOption = Annotated[bool, typer.Option("--strict", help="Fail on an inconclusive result too.")]
ThresholdOption = Annotated[float, typer.Option(help="The least change in a method's total that matters; 0.05 is 5%.")]
LayerThresholdOption = Annotated[float, typer.Option(help="The same for a layer.")]
MinShareOption = Annotated[float, typer.Option(help="The least part of the total that a layer's change must be.")]


@command
def diff(
    base: Annotated[str, typer.Argument(metavar="BASE", help=_SIDE)],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The same.")],
    *,
    strict: StrictOption = False,
    phase: PhaseOption = None,
    select: SelectOption = None,
    warmup: AutoWarmupOption = None,
    threshold: ThresholdOption = Limits.threshold,
    layer_threshold: LayerThresholdOption = Limits.layer_threshold,
    min_share: MinShareOption = Limits.min_share,
    noise: Annotated[
        float, typer.Option(help="The uniform shift that one process a side cannot rule out.")
    ] = Limits.noise,
    top: TopOption = None,
    files: CaptureOptions,
    out: Output,
) -> None:
    """Did it get slower, and where? Exits 1 on a regression."""
    from etscope.inspector.attribution.profile import Selection
    from etscope.inspector.regression.comparison import compare
    from etscope.inspector.regression.sides import open_side

    limits = Limits(threshold=threshold, layer_threshold=layer_threshold, min_share=min_share, noise=noise)
    options = files.arguments()
    among = Selection(phase=phase, select=select)
    base_sample = open_side(base, warmup, options, among=among)
    new_sample = open_side(new, warmup, options, among=among)
    comparison = compare(base_sample, new_sample, limits)

    for flag, reason in unused_flags([base_sample, new_sample], warmup, select, files).items():
        out.no_effect(flag, reason)
    if layer_threshold != Limits.layer_threshold and comparison.is_exact:
        out.no_effect("--layer-threshold", "on exact cycle counts, where --threshold holds for layers too")
    if noise != Limits.noise and all(method.is_paired for method in comparison.methods):
        out.no_effect("--noise", "on paired runs")
    show_comparison(comparison, out, top, strict=strict)


def show_comparison(comparison: "Comparison", out: Output, top: int | None, *, strict: bool) -> None:
    """Exits 1 if it fails."""
    from etscope.visualization.comparisons import DEFAULT_TOP, diff_junit, diff_markdown, diff_text

    if top and out.format == "junit":
        out.no_effect("--top", "on JUnit, which lists every layer that made a method regress")
    rows = comparison.to_frame()
    out.table(
        rows.head(top) if top else rows,
        text=lambda: diff_text(comparison, out.width, top or DEFAULT_TOP),
        markdown=lambda: diff_markdown(comparison, top or DEFAULT_TOP),
        junit=lambda: diff_junit(comparison, strict=strict),
    )
    if comparison.fails(strict=strict):
        raise typer.Exit(1)
