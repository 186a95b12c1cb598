import re
from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import DataOption, EtrecordOption
from etscope.cli.output import ForceOption, show_new_capture
from etscope.cli.run_options import FolderOption, InputsOption, PlaceOptions, RunOptions, listed
from etscope.errors import UsageError

_STEPS = 20


@command
def run(
    program: Annotated[str, typer.Argument(metavar="PROGRAM", help="A .pte file, or a folder that holds one.")],
    *,
    output: FolderOption = "capture",
    force: ForceOption = False,
    etrecord: EtrecordOption = None,
    data: DataOption = None,
    inputs: InputsOption = None,
    method: Annotated[
        list[str] | None, typer.Option(metavar="NAMES", help="The methods to run; by default all.")
    ] = None,
    prompt: Annotated[
        str | None, typer.Option(metavar="IDS", help="Generate from these token ids, such as 504,3575,282.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=0, metavar="N", help=f"Decode steps after the prompt; by default {_STEPS}.")
    ] = None,
    place: PlaceOptions,
    running: RunOptions,
) -> None:
    """Run a program and save a capture."""
    from etscope.targets.generation import Prompt
    from etscope.workflows.running import run_program

    settings = running.settings()
    if prompt is None and steps is not None:
        raise UsageError("--steps", "there is no prompt to go on from", "Add --prompt.")
    request = None if prompt is None else Prompt(tokens=_token_ids(prompt), steps=_STEPS if steps is None else steps)
    profile = run_program(
        program,
        output,
        place.place(),
        settings,
        etrecord=etrecord,
        data=data,
        inputs=inputs or None,
        methods=listed(method),
        prompt=request,
        force=force,
    )
    show_new_capture(profile, output)


def _token_ids(text: str) -> list[int]:
    """Parse token ids as typed, or as pasted from a Python list."""
    words = text.strip("[]() ").replace(",", " ").split()
    if not words or not all(re.fullmatch(r"[0-9]{1,9}", word) for word in words):
        raise UsageError("--prompt", f"{text} is not a list of token ids", "Tokenize it, and write them like 504,3575.")
    return list(map(int, words))
