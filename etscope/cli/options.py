"""Arguments that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from etscope.inspector.inspector import Inspector


def _file(flag: str, text: str) -> Any:
    return typer.Option(flag, metavar="FILE", help=text, show_default=False)


CaptureArgument = Annotated[
    str,
    typer.Argument(
        metavar="CAPTURE",
        help="A capture folder or zip, a trace, a console log, or - for standard input.",
        show_default=False,
    ),
]
MethodOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this method.")]
WarmupOption = Annotated[int, typer.Option(min=0, metavar="N", help="Drop each method's first N runs in each process.")]
AutoWarmupOption = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Runs to drop per process; by default an eighth, from 1 to 5.")
]
TopOption = Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the first N rows.")]
UnitOption = Annotated[str, typer.Option(metavar="ns|us|ms|s", help="The unit of times.")]
EtrecordOption = Annotated[str | None, _file("--etrecord", "The ETRecord.")]
BaselineOption = Annotated[
    str | None, typer.Option(metavar="BASE", help="Compare with this capture, folder of captures or baseline.")
]
DataOption = Annotated[str | None, _file("--data", "The external weights (.ptd).")]


@dataclass
class CaptureOptions:
    etrecord: EtrecordOption = None
    pte: Annotated[str | None, _file("--pte", "The program.")] = None
    data: DataOption = None
    bundle: Annotated[str | None, _file("--bundle", "A bundled program (.bpte), for its program and inputs.")] = None
    debug_buffer: Annotated[str | None, _file("--debug-buffer", "The captured tensors.")] = None
    run_methods: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Each run's method, such as prefill,decode*.")
    ] = None
    ticks: Annotated[
        str | None, typer.Option(metavar="UNIT", help="What the trace's clock counts: ns, us, ms, s or cycles.")
    ] = None
    clock_hz: Annotated[float | None, typer.Option(metavar="HZ", help="Convert cycles to time at this rate.")] = None
    salvage: Annotated[bool, typer.Option("--salvage", help="Read the intact runs of a damaged trace.")] = False

    def open(self, capture: str) -> "Inspector":
        from etscope.inspector.inspector import Inspector

        return Inspector.open(capture, **vars(self))


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Present each dataclass parameter to typer as its fields, so that commands can share a set of options."""
    parameters, groups = [], {}
    for parameter in inspect.signature(command).parameters.values():
        if hasattr(parameter.annotation, "__dataclass_fields__") and isinstance(parameter.annotation, type):
            groups[parameter.name] = parameter.annotation
        else:
            parameters.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))
    for group in groups.values():
        parameters += [
            inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY, default=each.default, annotation=each.type)
            for each in fields(group)
        ]

    @functools.wraps(command)
    def wrapper(**values: Any) -> None:
        built = {
            name: group(**{each.name: values.pop(each.name) for each in fields(group)})
            for name, group in groups.items()
        }
        command(**values, **built)

    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
