from dataclasses import asdict
from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import imported
from etscope.cli.output import ForceOption, show_new_capture
from etscope.cli.run_options import FactoryArgument, FolderOption, PlaceOptions, RunOptions, listed


@command
def profile(
    factory: FactoryArgument,
    *,
    output: FolderOption = "capture",
    force: ForceOption = False,
    backend: Annotated[
        list[str] | None,
        typer.Option(
            "--backend", "--backends", metavar="NAMES", help="Backends to delegate to, first choice first, or none."
        ),
    ] = None,
    place: PlaceOptions,
    running: RunOptions,
) -> None:
    """Export a model, run it, and save a capture."""
    from etscope.inspector.inspector import profile_of
    from etscope.workflows import profiling
    from etscope.workflows.factory import load_model

    extensions = imported(running.imports)
    made = load_model(factory)
    inspector = profiling.profile(
        made.model,
        made.inputs,
        **asdict(place),
        backends=[name for name in listed(backend) if name != "none"] if backend else None,
        backend_options=running.backend_options(),
        runs=running.runs,
        warmup=running.warmup,
        tensors=running.tensors,
        folder=output,
        force=force,
        extensions=extensions + made.extensions,
    )
    show_new_capture(profile_of(inspector), output)
