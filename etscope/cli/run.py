from typing import Annotated

import typer

from etscope.cli.options import DataOption, EtrecordOption, with_option_groups
from etscope.cli.output import show_new_capture
from etscope.cli.run_options import FolderOption, InputsOption, RunOptions, listed


@with_option_groups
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
    from etscope.targets.session import RunSettings
    from etscope.workflows.profiling import run_program

    settings = RunSettings(**running.settings())
    show_new_capture(
        run_program(program, output, settings, etrecord=etrecord, data=data, inputs=inputs, methods=listed(method)),
        output,
    )
