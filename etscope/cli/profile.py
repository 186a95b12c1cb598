from typing import Annotated

import typer

from etscope.cli.options import with_option_groups
from etscope.cli.output import show_new_capture
from etscope.cli.run_options import FactoryArgument, FolderOption, RunOptions, listed


@with_option_groups
def profile(
    factory: FactoryArgument,
    *,
    output: FolderOption = "capture",
    backend: Annotated[
        list[str] | None,
        typer.Option(
            "--backend", "--backends", metavar="NAMES", help="Backends to delegate to, first choice first, or none."
        ),
    ] = None,
    running: RunOptions,
) -> None:
    """Export a model, run it, and save a capture."""
    from etscope.workflows import profiling
    from etscope.workflows.factory import load_model

    backends = [name for name in listed(backend) if name != "none"] if backend else None
    show_new_capture(
        profiling.profile(*load_model(factory), backends=backends, folder=output, **running.settings()), output
    )
