from typing import Annotated, Any

import typer

from etscope.cli.options import DataOption, EtrecordOption, with_option_groups
from etscope.cli.output import Output
from etscope.cli.run_options import RuntimeOption
from etscope.errors import UsageError


@with_option_groups
def verify(
    file: Annotated[str, typer.Argument(metavar="FILE.bpte", help="A bundled program.")],
    *,
    runtime: RuntimeOption = "reference",
    rtol: Annotated[float | None, typer.Option(help="Relative tolerance; by default, one for each dtype.")] = None,
    atol: Annotated[float | None, typer.Option(help="Absolute tolerance.")] = None,
    tolerance: Annotated[
        list[str] | None,
        typer.Option(metavar="WHAT=RTOL,ATOL", help="For a dtype or an output: float16, 0 or decode:0."),
    ] = None,
    reset_state: Annotated[bool, typer.Option("--reset-state", help="Load the method anew for each case.")] = False,
    etrecord: EtrecordOption = None,
    data: DataOption = None,
    out: Output,
) -> None:
    """Does it still give the expected outputs? With --etrecord, a failure names the first divergent layer."""
    from etscope import bundled_program
    from etscope.visualization.verdicts import verification_junit, verification_text

    bundle = bundled_program.Bundle(file)
    result = bundled_program.verify(
        bundle,
        runtime=runtime,
        data=data,
        rtol=rtol,
        atol=atol,
        tolerances=dict(map(_tolerance, tolerance or ())),
        reset_state=reset_state,
    )
    if etrecord:
        from etscope.workflows.bundles import explain_failure

        explain_failure(result, bundle, etrecord, data, reset_state)
    out.table(
        result.rows,
        text=lambda: verification_text(result.rows, out.width),
        junit=lambda: verification_junit(result.rows),
    )
    raise typer.Exit(not result.passed)


def _tolerance(text: str) -> tuple[Any, tuple[float, float]]:
    key, _, numbers = text.rpartition("=")
    try:
        rtol, atol = map(float, numbers.split(","))
    except ValueError:
        raise UsageError("--tolerance", f"{text} is not WHAT=RTOL,ATOL", "Write it like float16=1e-2,1e-3.") from None
    return key, (rtol, atol)
