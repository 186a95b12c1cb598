"""Arguments of the commands that run a model."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from etscope.cli.options import ImportOption
from etscope.errors import UsageError

if TYPE_CHECKING:
    from etscope.targets.choosing import Place

FactoryArgument = Annotated[
    str,
    typer.Argument(metavar="MODULE.py:FACTORY", help="A function that returns (model, inputs).", show_default=False),
]
InputsOption = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE", help="Inputs: .npz, .npy, .pt or raw bytes. Repeat it for a file per input."),
]
FolderOption = Annotated[str, typer.Option("--output", "-o", metavar="FOLDER", help="Where to save the capture.")]


@dataclass
class DeviceOptions:
    device: Annotated[
        str | None,
        typer.Option(metavar="WHERE", help="Run there: qemu[:CPU], ssh://[USER@]HOST[:PORT] or adb[:SERIAL]."),
    ] = None
    runner: Annotated[
        str | None, typer.Option(metavar="PATH", help="Your own build of etscope's runner, or an executor_runner.")
    ] = None
    threads: Annotated[int | None, typer.Option(metavar="N", help="By default, the runtime's own choice.")] = None
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="Give up running after this long.")] = None


@dataclass
class PlaceOptions(DeviceOptions):
    runtime: Annotated[
        str | None,
        typer.Option(metavar="executorch|reference", help="The C++ runtime (the default, if installed), or etscope's."),
    ] = None

    def place(self) -> "Place":
        from etscope.targets.choosing import Place

        return Place(**asdict(self))


@dataclass
class RealPlaceOptions(DeviceOptions):
    runtime: Annotated[
        str | None, typer.Option(metavar="executorch|reference", help="The C++ runtime (the default), or etscope's.")
    ] = None


@dataclass
class RunOptions:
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
