from dataclasses import asdict
from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.diff import GateOptions, StrictOption, show_comparison
from etscope.cli.options import ImportOption, PhaseOption, TopOption, imported
from etscope.cli.output import Output
from etscope.cli.run_options import CommitOption, DateOption, InputsOption, RealPlaceOptions, listed
from etscope.inspector.regression.limits import DEFAULT_TIME_LIMIT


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
    limits: GateOptions,
    max_growth: Annotated[
        list[str] | None, typer.Option(metavar="LIMITS", help="By default size=5%,memory=5%,load=25%.")
    ] = None,
    time_limit: Annotated[
        float, typer.Option(metavar="SECONDS", help="Start no more pairs after this long.")
    ] = DEFAULT_TIME_LIMIT,
    captures: Annotated[str, typer.Option(metavar="FOLDER", help="Where to keep the two captures.")] = "comparison",
    commit: CommitOption = None,
    date: DateOption = None,
    top: TopOption = None,
    imports: ImportOption = None,
    out: Output,
) -> None:
    """Is the new program worse in outputs, time, size, memory or load time? Runs both in pairs. Exits 1 if so."""
    from etscope.experiments.compare.session import ComparePlan, run_comparison
    from etscope.experiments.programs import open_program, real_target
    from etscope.inspector.regression.gate import gate_of

    plan = ComparePlan(
        inputs=inputs,
        methods=listed(method),
        phase=phase,
        gate=gate_of({}, max_growth=max_growth and ",".join(max_growth), **asdict(limits)),
        commit=commit,
        date=date,
        time_limit=time_limit,
        folder=captures,
        force=out.force,
    )
    target = real_target(place.place())
    target.prepare()
    extensions = imported(imports)
    programs = [open_program(side, extensions=extensions) for side in (base, new)]
    show_comparison(run_comparison(programs, target, plan), out, top, strict=strict)
