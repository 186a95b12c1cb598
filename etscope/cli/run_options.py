"""Arguments of the commands that run a model."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from etscope.cli.options import ImportOption
from etscope.errors import UsageError

FactoryArgument = Annotated[
    str,
    typer.Argument(metavar="MODULE.py:FACTORY", help="A function that returns (model, inputs).", show_default=False),
]
RuntimeOption = Annotated[
    str, typer.Option(metavar="reference|executorch", help="etscope's interpreter, or the C++ runtime.")
]
InputsOption = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE", help="Inputs: .npz, .npy, .pt or raw bytes. Repeat it for a file per input."),
]
FolderOption = Annotated[str, typer.Option("--output", "-o", metavar="FOLDER", help="Where to save the capture.")]


@dataclass
class RunOptions:
    runtime: RuntimeOption = "reference"
    runs: Annotated[int, typer.Option(min=1, metavar="N", help="Timed runs.")] = 20
    warmup: Annotated[int, typer.Option(min=0, metavar="N", help="Runs before those, which are not kept.")] = 3
    tensors: Annotated[str, typer.Option(metavar="off|outputs|all", help="Capture tensors, in one more run.")] = "off"
    option: Annotated[list[str] | None, typer.Option(metavar="BACKEND.NAME=VALUE", help="A backend's option.")] = None

    imports: ImportOption = None

    def backend_options(self) -> dict[str, dict[str, Any]]:
        options: dict[str, dict[str, Any]] = {}
        for backend, name, value in map(split_option, self.option or ()):
            options.setdefault(backend, {})[name] = typed(value)
        return options


def split_option(text: str) -> tuple[str, str, str]:
    key, equals, value = text.partition("=")
    backend, dot, name = key.strip().partition(".")
    if not (equals and dot):
        raise UsageError("--option", f"{text} is not BACKEND.NAME=VALUE", "Write it like fused.executor=profiling.")
    return backend, name, value


def typed(text: str) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return {"true": True, "false": False}.get(text.strip().lower(), text.strip())


def listed(values: list[str] | None) -> list[str]:
    return [item.strip() for value in values or () for item in value.split(",")]
