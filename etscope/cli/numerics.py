from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import CaptureArgument, MethodOption, TensorOptions, TopOption
from etscope.cli.output import Output
from etscope.cli.run_options import InputsOption, typed
from etscope.errors import UsageError

_ROWS_SHOWN = 12


@command
def numerics(
    capture: CaptureArgument,
    *,
    run: Annotated[
        int | None, typer.Option(metavar="N", help="This run; by default all whose inputs are known.")
    ] = None,
    method: MethodOption = None,
    inputs: InputsOption = None,
    outputs: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Outputs that an app saved, in any form that --inputs takes."),
    ] = None,
    min_snr: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[KIND=]DB",
            help="The least SNR that passes, against the reference. KIND is float, half, bfloat16 or quantized.",
        ),
    ] = None,
    quantization: Annotated[
        bool, typer.Option("--quantization", help="Rank layers by the harm that quantizing them does.")
    ] = False,
    float_etrecord: Annotated[
        str | None, typer.Option(metavar="FILE", help="The float model's record, for --quantization.")
    ] = None,
    top: TopOption = None,
    files: TensorOptions,
    out: Output,
) -> None:
    """Which layer goes wrong first?"""
    from etscope.inspector.numerics.analysis import numerics as check
    from etscope.inspector.numerics.request import Request
    from etscope.inspector.numerics.result import NumericsVerdict
    from etscope.inspector.quantization.harm import quantization_error
    from etscope.visualization.numerics import numerics_junit, numerics_text

    profile = files.open_profile(capture)
    if quantization:
        for flag, given in {"--run": run, "--outputs": outputs, "--min-snr": min_snr}.items():
            if given is not None:
                out.no_effect(flag, "with --quantization, which runs the record's graph and no program")
        table = quantization_error(profile, method, inputs, float_etrecord).to_frame()
        out.table(table.head(top) if top else table, optional=["source", "op", "method"])
        return
    if float_etrecord:
        raise UsageError("--float-etrecord", "it is used only with --quantization", "Add that flag.")
    thresholds = {kind: typed(value) for kind, _, value in (text.rpartition("=") for text in min_snr or ())}
    min_snr_db = thresholds[""] if list(thresholds) == [""] else thresholds
    result = check(profile, Request(run=run, method=method, inputs=inputs, outputs=outputs, min_snr_db=min_snr_db))
    if top and out.format != "table":
        out.no_effect("--top", f"on {out.format}, which has every tensor, so that the first divergence is there")
    out.table(
        result.to_frame(),
        text=lambda: numerics_text(result, out.width, top or _ROWS_SHOWN),
        junit=lambda: numerics_junit(result),
    )
    raise typer.Exit(0 if result.verdict is NumericsVerdict.MATCH else 1)
