"""Arguments of the commands that run a model."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from etscope.cli.options import ImportOption, WarmupOption, imported
from etscope.errors import UsageError

if TYPE_CHECKING:
    from etscope.targets.capturing import RunSettings
    from etscope.targets.choosing import Place

FactoryArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODULE.py:FACTORY",
        help="A function that returns (model, inputs), or exported programs.",
        show_default=False,
    ),
]
ModelArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="MODULE.py:FACTORY | -- COMMAND ...",
        help="A function that returns (model, inputs) or exported programs; or your own export command.",
        show_default=False,
    ),
]
RecipeOption = Annotated[
    str | None,
    typer.Option(metavar="FILE.py:FUNCTION", help="Your own lowering, from {method: ExportedProgram} to the program."),
]
InputsOption = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE", help="Inputs: .npz, .npy, .pt or raw bytes. Repeat it for a file per input."),
]
CommitOption = Annotated[
    str | None, typer.Option("--commit", metavar="NAME", help="Its place in a history; by default git's HEAD.")
]
DateOption = Annotated[str | None, typer.Option("--date", metavar="DATE", help="By default that commit's.")]
FolderOption = Annotated[str, typer.Option("-o", metavar="FOLDER", help="Where to save the capture.")]


@dataclass
class ConnectionOptions:
    device: Annotated[
        str | None,
        typer.Option(metavar="WHERE", help="Run there: qemu[:CPU], ssh://[USER@]HOST[:PORT] or adb[:SERIAL]."),
    ] = None
    runner: Annotated[
        str | None, typer.Option(metavar="PATH", help="Your own build of etscope's runner, or an executor_runner.")
    ] = None
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="Give up running after this long.")] = None


@dataclass
class DeviceOptions(ConnectionOptions):
    threads: Annotated[int | None, typer.Option(metavar="N", help="By default, the runtime's own choice.")] = None

    def place(self) -> "Place":
        from etscope.targets.choosing import Place

        return Place(**asdict(self))


@dataclass
class PlaceOptions(DeviceOptions):
    runtime: Annotated[
        str | None,
        typer.Option(metavar="executorch|reference", help="The C++ runtime (the default, if installed), or etscope's."),
    ] = None


@dataclass
class RealPlaceOptions(DeviceOptions):
    runtime: Annotated[
        str | None, typer.Option(metavar="executorch|reference", help="The C++ runtime (the default), or etscope's.")
    ] = None


@dataclass
class RunOptions:
    runs: Annotated[int, typer.Option(min=1, metavar="N", help="Timed runs.")] = 20
    warmup: WarmupOption = 3
    tensors: Annotated[str, typer.Option(metavar="off|outputs|all", help="Capture tensors, in one more run.")] = "off"
    option: Annotated[list[str] | None, typer.Option(metavar="BACKEND.NAME=VALUE", help="A backend's option.")] = None
    commit: CommitOption = None
    date: DateOption = None
    imports: ImportOption = None

    def settings(self) -> "RunSettings":
        from etscope.capture.origin import revision_of
        from etscope.targets.capturing import RunSettings

        return RunSettings(
            runs=self.runs,
            warmup=self.warmup,
            tensors=self.tensors,
            backend_options=self.backend_options(),
            extensions=imported(self.imports),
            revision=revision_of(self.commit, self.date),
        )

    def backend_options(self) -> dict[str, dict[str, Any]]:
        options: dict[str, dict[str, Any]] = {}
        for backend, name, value in map(split_option, self.option or ()):
            options.setdefault(backend, {})[name] = typed(value)
        return options


def require_one_model(factory: str | None, export_command: list[str] | None, lowering: dict[str, Any]) -> None:
    """`lowering` has the flags that say how a factory's model is lowered."""
    if (factory is None) == (not export_command):
        cause = "there is no model" if factory is None else "there is a factory, and a command too"
        raise UsageError("the arguments", cause, "Name a factory as in model.py:make, or put your command after --.")
    if export_command and (flag := next((flag for flag, value in lowering.items() if value), None)):
        raise UsageError(flag, "a command lowers its model in its own way", "Leave this out, or name a factory.")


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
