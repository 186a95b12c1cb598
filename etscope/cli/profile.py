from dataclasses import asdict
from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import imported
from etscope.cli.output import ForceOption, show_new_capture
from etscope.cli.run_options import (
    FolderOption,
    ModelArgument,
    PlaceOptions,
    RecipeOption,
    RunOptions,
    listed,
    require_one_model,
)


@command
def profile(
    factory: ModelArgument = None,
    *,
    export_command: list[str] | None,
    output: FolderOption = "capture",
    force: ForceOption = False,
    recipe: RecipeOption = None,
    backend: Annotated[
        list[str] | None,
        typer.Option("--backend", metavar="NAMES", help="Backends to delegate to, first choice first, or none."),
    ] = None,
    place: PlaceOptions,
    running: RunOptions,
) -> None:
    """Export a model, or watch your own export command; run the program, and save a capture."""
    require_one_model(factory, export_command, {"--recipe": recipe, "--backend": backend})
    from etscope.inspector.inspector import profile_of
    from etscope.workflows import command_profiling, profiling

    if export_command:
        captures = command_profiling.capture_command(
            export_command, output, place.place(), running.settings(), force=force
        )
        for folder, capture in captures.items():
            show_new_capture(capture, str(folder))
        return
    inspector = profiling.profile(
        factory,
        **asdict(place),
        recipe=recipe,
        backends=[name for name in listed(backend) if name != "none"] if backend else None,
        backend_options=running.backend_options(),
        runs=running.runs,
        warmup=running.warmup,
        tensors=running.tensors,
        commit=running.commit,
        date=running.date,
        folder=output,
        force=force,
        extensions=imported(running.imports),
    )
    show_new_capture(profile_of(inspector), output)
