from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import AutoWarmupOption, PhaseOption, SelectOption, TimeOptions, TopOption
from etscope.cli.output import Output, say
from etscope.inspector.regression.limits import ChangeLimits

if TYPE_CHECKING:
    from etscope.inspector.regression.result import Comparison

_SIDE = "A trace, a capture, a folder of captures from separate processes, or a baseline."

StrictOption = Annotated[bool, typer.Option("--strict", help="Fail on an inconclusive result too.")]


@dataclass
class GateOptions:
    threshold: Annotated[float, typer.Option(help="The least change in a method's total that matters; 0.05 is 5%.")] = (
        ChangeLimits.threshold
    )
    layer_threshold: Annotated[float, typer.Option(help="The same for a layer.")] = ChangeLimits.layer_threshold
    min_share: Annotated[float, typer.Option(help="The least part of the total that a layer's change must be.")] = (
        ChangeLimits.min_share
    )
    accept: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="What may get worse: outputs, size, memory, load, time or inconclusive."),
    ] = None


@command
def diff(
    base: Annotated[str, typer.Argument(metavar="BASE", help=_SIDE)],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The same.")],
    *,
    strict: StrictOption = False,
    phase: PhaseOption = None,
    select: SelectOption = None,
    warmup: AutoWarmupOption = None,
    limits: GateOptions,
    noise: Annotated[
        float, typer.Option(help="The uniform shift that one process a side cannot rule out.")
    ] = ChangeLimits.noise,
    top: TopOption = None,
    files: TimeOptions,
    out: Output,
) -> None:
    """Did it get slower, and where? Exits 1 on a regression, or an unsettled change beyond the noise."""
    from etscope.inspector.attribution.profile import Selection
    from etscope.inspector.regression.comparison import compare, remembered_gate
    from etscope.inspector.regression.gate import gate_of
    from etscope.inspector.regression.sides import open_side

    stated = {**asdict(limits), "noise": noise}
    gate_of({}, **stated)  # A bad option is refused before the reading.
    options = files.arguments()
    among = Selection(phase=phase, select=select)
    base_sample = open_side(base, warmup, options, among=among)
    new_sample = open_side(new, warmup, options, among=among)
    gate = gate_of(remembered_gate(base_sample, new_sample), **stated)
    comparison = compare(base_sample, new_sample, gate)

    if base_sample.is_baseline or new_sample.is_baseline:
        for flag in [flag for flag, value in {"--select": select, "--warmup": warmup}.items() if value is not None]:
            out.no_effect(flag, "on a baseline, whose times were worked out when it was saved")
    show_comparison(comparison, out, top, strict=strict)


def show_comparison(comparison: "Comparison", out: Output, top: int | None, *, strict: bool) -> None:
    """Show a comparison, and exit with status 1 if it fails."""
    from etscope.visualization.comparisons import DEFAULT_TOP, diff_junit, diff_markdown, diff_text

    rows = comparison.to_frame()
    out.table(
        rows.head(top) if top else rows,
        text=lambda: diff_text(comparison, out.width, top or DEFAULT_TOP, strict=strict),
        markdown=lambda: diff_markdown(comparison, top or DEFAULT_TOP, strict=strict),
        junit=lambda: diff_junit(comparison, strict=strict),
    )
    if out.is_a_file:  # A CI job's log would otherwise be empty.
        for line in diff_text(comparison, None, top or DEFAULT_TOP, strict=strict).splitlines():
            say(line)
    if comparison.fails(strict=strict):
        raise typer.Exit(1)
