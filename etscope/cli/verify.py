from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import DataOption, EtrecordOption, ImportOption, imported
from etscope.cli.output import Output
from etscope.cli.run_options import PlaceOptions
from etscope.errors import UsageError


@command
def verify(
    file: Annotated[str, typer.Argument(metavar="FILE.bpte", help="A bundled program.")],
    *,
    place: PlaceOptions,
    rtol: Annotated[float | None, typer.Option(help="Relative tolerance; by default, one for each dtype.")] = None,
    atol: Annotated[float | None, typer.Option(help="Absolute tolerance.")] = None,
    tolerance: Annotated[
        list[str] | None,
        typer.Option(metavar="WHAT=RTOL,ATOL", help="For a dtype or an output: float16, 0 or decode:0."),
    ] = None,
    reset_state: Annotated[bool, typer.Option("--reset-state", help="Load the method anew for each case.")] = False,
    etrecord: EtrecordOption = None,
    data: DataOption = None,
    imports: ImportOption = None,
    out: Output,
) -> None:
    """Does it still give the expected outputs? With --etrecord, a failure names the first divergent layer."""
    from etscope.bundled_program.tolerances import Tolerances
    from etscope.bundled_program.verifying import BundleRun, run_cases
    from etscope.capture.finding import CaptureFiles
    from etscope.files.blob import open_blob
    from etscope.inspector.attribution.failures import name_layers
    from etscope.program.bundle import Bundle, program_in
    from etscope.program.failures import RunError
    from etscope.support.results import PassOrFail
    from etscope.visualization.verification import verification_junit, verification_text

    blob = open_blob(file)
    trial = BundleRun(
        bundle=Bundle(blob),
        place=place.place(),
        tolerances=Tolerances(rtol=rtol, atol=atol, special=dict(map(_tolerance, tolerance or ()))),
        data=data,
        reset_state=reset_state,
        extensions=imported(imports),
    )
    try:
        cases = run_cases(trial)
    except RunError as error:
        record = open_blob(etrecord) if etrecord else None
        raise name_layers(error, CaptureFiles(name=file, program=program_in(trial.bundle), record=record)) from error
    if etrecord:
        from etscope.workflows.bundles import explain_failure

        cases = explain_failure(cases, trial, blob, etrecord)
    out.table(
        cases.to_frame(), text=lambda: verification_text(cases, out.width), junit=lambda: verification_junit(cases)
    )
    raise typer.Exit(0 if cases.verdict is PassOrFail.PASSED else 1)


def _tolerance(text: str) -> tuple[str | int, tuple[float, float]]:
    key, _, numbers = text.rpartition("=")
    try:
        rtol, atol = map(float, numbers.split(","))
    except ValueError:
        raise UsageError("--tolerance", f"{text} is not WHAT=RTOL,ATOL", "Write it like float16=1e-2,1e-3.") from None
    return key, (rtol, atol)
