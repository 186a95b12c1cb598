from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import DataOption, EtrecordOption, imported
from etscope.cli.output import show_new_capture
from etscope.cli.run_options import FolderOption, InputsOption, RunOptions, listed


@command
def run(
    program: Annotated[str, typer.Argument(metavar="PROGRAM", help="A .pte file, or a folder that holds one.")],
    *,
    output: FolderOption = "capture",
    etrecord: EtrecordOption = None,
    data: DataOption = None,
    inputs: InputsOption = None,
    method: Annotated[
        list[str] | None, typer.Option(metavar="NAMES", help="The methods to run; by default all.")
    ] = None,
    running: RunOptions,
) -> None:
    """Run a program and save a capture."""
    from etscope.inspector.attribution.failures import name_layers
    from etscope.targets.capturing import CaptureError, RunSettings
    from etscope.targets.choosing import target_named
    from etscope.workflows.running import run_program

    settings = RunSettings(
        runs=running.runs,
        warmup=running.warmup,
        tensors=running.tensors,
        backend_options=running.backend_options(),
        extensions=imported(running.imports),
    )
    target = target_named(running.runtime)
    try:
        made = run_program(
            program, output, target, settings, etrecord=etrecord, data=data, inputs=inputs, methods=listed(method)
        )
    except CaptureError as error:
        raise name_layers(error, error.files) from error
    show_new_capture(made, output)
