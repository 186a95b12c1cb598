from dataclasses import asdict
from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.diff import LayerThresholdOption, MinShareOption, StrictOption, ThresholdOption, show_comparison
from etscope.cli.options import ImportOption, PhaseOption, TopOption, imported
from etscope.cli.output import Output
from etscope.cli.run_options import InputsOption, RealPlaceOptions, listed
from etscope.inspector.regression.limits import DEFAULT_TIME_LIMIT, Limits


@command
def compare(
    base: Annotated[str, typer.Argument(metavar="BASE", help="A program, or a folder with one and its record.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The same, after the change.")],
    *,
    strict: StrictOption = False,
    inputs: InputsOption = None,
    method: Annotated[list[str] | None, typer.Option(metavar="NAMES", help="Only these methods.")] = None,
    phase: PhaseOption = None,
    place: RealPlaceOptions,
    threshold: ThresholdOption = Limits.threshold,
    layer_threshold: LayerThresholdOption = Limits.layer_threshold,
    min_share: MinShareOption = Limits.min_share,
    time_limit: Annotated[
        float, typer.Option(metavar="SECONDS", help="Start no more pairs after this long.")
    ] = DEFAULT_TIME_LIMIT,
    captures: Annotated[str, typer.Option(metavar="FOLDER", help="Where to keep the two captures.")] = "comparison",
    top: TopOption = None,
    imports: ImportOption = None,
    out: Output,
) -> None:
    """Is the new program slower? Runs both in pairs, which holds on a busy machine. Exits 1 on a regression."""
    from etscope.experiments.compare.session import Plan, run_comparison
    from etscope.experiments.programs import open_program, real_target
    from etscope.targets.choosing import Place

    plan = Plan(
        inputs=inputs,
        methods=listed(method),
        phase=phase,
        limits=Limits(threshold=threshold, layer_threshold=layer_threshold, min_share=min_share),
        time_limit=time_limit,
        folder=captures,
        force=out.force,
    )
    target = real_target(Place(**asdict(place)))
    target.prepare()
    extensions = imported(imports)
    programs = [open_program(side, extensions=extensions) for side in (base, new)]
    show_comparison(run_comparison(programs, target, plan), out, top, strict=strict)
