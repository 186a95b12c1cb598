from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import CaptureArgument, CaptureOptions, MethodOption, TopOption
from etscope.cli.output import Output
from etscope.cli.run_options import InputsOption, typed
from etscope.errors import UsageError


@command
def numerics(
    capture: CaptureArgument,
    *,
    run: Annotated[int | None, typer.Option(metavar="N", help="This run; by default each method's first.")] = None,
    method: MethodOption = None,
    inputs: InputsOption = None,
    outputs: Annotated[str | None, typer.Option(metavar="FILE.npz", help="Outputs that an app saved.")] = None,
    min_snr: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[KIND=]DB",
            help="The local SNR below which an op has diverged; KIND is float, half, bfloat16 or quantized.",
        ),
    ] = None,
    quantization: Annotated[
        bool, typer.Option("--quantization", help="Rank layers by the harm that quantizing them does.")
    ] = False,
    float_etrecord: Annotated[
        str | None, typer.Option(metavar="FILE", help="The float model's record, for --quantization.")
    ] = None,
    top: TopOption = None,
    files: CaptureOptions,
    out: Output,
) -> None:
    """Which layer goes wrong first?"""
    from etscope.visualization.numerics import numerics_junit, numerics_text

    inspector = files.open(capture)
    if quantization:
        table = inspector.quantization_error(method=method, inputs=inputs, float_etrecord=float_etrecord)
        out.table(table.head(top) if top else table, optional=["source", "op", "method"])
        return
    if float_etrecord:
        raise UsageError("--float-etrecord", "it is used only with --quantization", "Add that flag.")
    thresholds = {kind: typed(value) for kind, _, value in (each.rpartition("=") for each in min_snr or ())}
    table = inspector.numerics(
        run=run,
        method=method,
        inputs=inputs,
        outputs=outputs,
        min_snr_db=thresholds[""] if list(thresholds) == [""] else thresholds,
    )
    out.table(table, text=lambda: numerics_text(table, out.width, top or 12), junit=lambda: numerics_junit(table))
    raise typer.Exit(table.attrs["verdict"] != "match")
