"""Arguments that several commands share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from etscope.extensions.extensions import Extensions
    from etscope.inspector.attribution.profile import Profile, Selection
    from etscope.inspector.regression.result import Comparison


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
PhaseOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this phase, such as decode.")]
SelectOption = Annotated[str | None, typer.Option(metavar="RUNS", help="Only these runs, such as 1:50 or 0,5:10.")]
WarmupOption = Annotated[
    int, typer.Option(min=0, metavar="N", help="The first runs of each process, which do not count.")
]
AutoWarmupOption = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="The first runs of each process, which do not count. [default: an eighth]"),
]
TopOption = Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the first N rows.")]
UnitOption = Annotated[str, typer.Option(metavar="ns|us|ms|s", help="The unit of times.")]
EtrecordOption = Annotated[str | None, _file("--etrecord", "The ETRecord.")]
BaselineOption = Annotated[
    str | None, typer.Option(metavar="BASE", help="Compare with this capture, folder of captures or baseline.")
]
ImportOption = Annotated[
    list[str] | None,
    typer.Option("--import", metavar="MODULE", help="A module or .py file with your own operators or backends."),
]
DataOption = Annotated[list[str] | None, _file("--data", "The external weights (.ptd); repeat it for several files.")]
MinSnrOption = Annotated[
    float | None, typer.Option(metavar="DB", help="The least SNR that passes, against the reference.")
]


@dataclass
class FileOptions:
    """The flags of every command that reads a capture. All but `imports` are named as `Inspector.open` names them."""

    etrecord: EtrecordOption = None
    pte: Annotated[str | None, _file("--pte", "The program.")] = None
    data: DataOption = None
    bundle: Annotated[str | None, _file("--bundle", "A bundled program (.bpte), for its program and inputs.")] = None
    salvage: Annotated[bool, typer.Option("--salvage", help="Read the intact runs of a damaged trace.")] = False
    imports: ImportOption = None

    def open_profile(self, capture: str) -> "Profile":
        from etscope.inspector.opening import open_profile

        return open_profile(capture, **self.arguments())

    def arguments(self) -> dict[str, Any]:
        """Return the flags as `Inspector.open` takes them."""
        values = {name: value for name, value in vars(self).items() if name != "imports"}
        return values | {"extensions": imported(self.imports)}


@dataclass
class _RunLabelOptions(FileOptions):
    run_methods: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Label the runs with their methods, such as prefill,decode*.")
    ] = None
    phases: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Label the runs with their phases, such as prefill,decode*.")
    ] = None


@dataclass
class TensorOptions(_RunLabelOptions):
    """The flags of a command that reads a trace's tensors."""

    debug_buffer: Annotated[str | None, _file("--debug-buffer", "The captured tensors.")] = None


@dataclass
class TimeOptions(_RunLabelOptions):
    """The flags of a command that reads a trace's times."""

    ticks: Annotated[
        str | None, typer.Option(metavar="UNIT", help="What the trace's clock counts: ns, us, ms, s or cycles.")
    ] = None
    clock_hz: Annotated[float | None, typer.Option(metavar="HZ", help="Convert cycles to time at this rate.")] = None


@dataclass
class CaptureOptions(TimeOptions, TensorOptions):
    """The flags of a command that reads both times and tensors."""

    def compare(self, profile: "Profile", baseline: str, selection: "Selection") -> "Comparison":
        """As in `etscope diff`, a flag that says how to read a trace wins over what either side remembers."""
        from etscope.capture.opening import ReadSettings
        from etscope.inspector.comparing import compare_with_baseline

        stated = ReadSettings(
            run_methods=self.run_methods, phases=self.phases, ticks=self.ticks, clock_hz=self.clock_hz
        )
        return compare_with_baseline(profile, baseline, selection, stated=stated)


def imported(modules: list[str] | None) -> "Extensions":
    from etscope.workflows.factory import import_extensions

    return import_extensions(modules or ())
