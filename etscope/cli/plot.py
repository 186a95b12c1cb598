import sys
from collections.abc import Callable
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import (
    BaselineOption,
    CaptureArgument,
    CaptureOptions,
    MethodOption,
    PhaseOption,
    SelectOption,
    TopOption,
    WarmupOption,
)
from etscope.cli.output import ForceOption, no_effect_note, say, say_clock_notes, say_written
from etscope.errors import UsageError
from etscope.files.streams import STANDARD_STREAM

if TYPE_CHECKING:
    import pandas as pd

PlotOption = Annotated[str | None, typer.Option(metavar="FILE", help="Draw it, as .png, .svg or .pdf.")]
_CHOOSING_RUNS = ("--method", "--phase", "--select", "--warmup")
_FLAGS_OF_KIND = {
    "layers": (*_CHOOSING_RUNS, "--top"),
    "icicle": _CHOOSING_RUNS,
    "timeline": (*_CHOOSING_RUNS, "--run"),
    "latency": _CHOOSING_RUNS,
    "distribution": _CHOOSING_RUNS,
    "roofline": _CHOOSING_RUNS,
    "memory": ("--method",),
    "errors": ("--method", "--run"),
    "values": ("--method", "--run"),
    "diff": ("--phase", "--select", "--warmup", "--top"),
}
_KINDS = ", ".join(_FLAGS_OF_KIND)
_IMAGE_SUFFIXES = (".png", ".svg", ".pdf")


@command
def plot(
    capture: CaptureArgument,
    *,
    output: Annotated[
        str, typer.Option("-o", metavar="FILE", help="A .png, .svg or .pdf file, or - for PNG on standard output.")
    ],
    force: ForceOption = False,
    kind: Annotated[str, typer.Option(metavar="NAME", help=f"{_KINDS}.")] = "layers",
    method: MethodOption = None,
    phase: PhaseOption = None,
    select: SelectOption = None,
    run: Annotated[int | None, typer.Option(metavar="N", help="For timeline, errors and values.")] = None,
    warmup: WarmupOption = 0,
    top: TopOption = None,
    baseline: BaselineOption = None,
    files: CaptureOptions,
) -> None:
    """Save a plot."""
    image_format = _format_of_image(output)
    _require_kind(kind, baseline)

    from etscope.files.destination import Destination
    from etscope.inspector.attribution.profile import Selection
    from etscope.visualization.plots.kinds import image, result_to_plot

    destination = Destination(output, "a plot", suffixes=_IMAGE_SUFFIXES, force=force)
    profile = files.open_profile(capture)
    selection = Selection(method=method, phase=phase, select=select, warmup=warmup)
    if baseline is None:
        table = result_to_plot(profile, kind, selection, run).to_frame()
    else:
        table = files.compare(profile, baseline, selection).to_frame()
    is_ranked = "--top" in _FLAGS_OF_KIND[kind]
    destination.write(image(kind, table, image_format, top=top if is_ranked else None))

    flags = {
        "--method": method,
        "--phase": phase,
        "--select": select,
        "--run": run,
        "--warmup": warmup or None,
        "--top": top,
    }
    given = [flag for flag, value in flags.items() if value is not None]
    for note in _flags_in_vain(kind, given):
        say(f"Note: {note}")
    say_clock_notes(profile)
    say_written(output)


def plot_saver(path: str | None, kind: str, *, force: bool) -> Callable[["pd.DataFrame"], None]:
    """Return a function that saves a command's `--plot`. A bad path is refused now, before the long work."""
    from etscope.files.destination import Destination

    if path is None:
        return lambda _: None
    image_format = _format_of_image(path)
    destination = Destination(path, "a plot", suffixes=_IMAGE_SUFFIXES, force=force)

    def save(table: "pd.DataFrame") -> None:
        from etscope.visualization.plots.kinds import image

        destination.write(image(kind, table, image_format))
        say_written(path)

    return save


def _format_of_image(output: str) -> str:
    if output == STANDARD_STREAM:
        if sys.stdout.isatty():
            raise UsageError("-o", "a PNG cannot be shown in a terminal", "Name a file, or redirect the output.")
        return "png"
    suffix = PurePath(output).suffix.lower()
    if suffix not in _IMAGE_SUFFIXES:
        raise UsageError(output, "a plot is saved as PNG, SVG or PDF", "End the name with .png, .svg or .pdf.")
    return suffix.removeprefix(".")


def _require_kind(kind: str, baseline: str | None) -> None:
    if kind not in _FLAGS_OF_KIND:
        raise UsageError("--kind", f"{kind} is not a kind of plot", f"Choose one of {_KINDS}.")
    if kind == "diff" and baseline is None:
        raise UsageError("--kind", "diff needs something to compare with", "Add --baseline BASE.")
    if kind != "diff" and baseline is not None:
        raise UsageError("--baseline", f"{kind} is a plot of one capture", "Add --kind diff, or leave out --baseline.")


def _flags_in_vain(kind: str, given: list[str]) -> list[str]:
    notes = [no_effect_note(flag, f"with --kind {kind}") for flag in given if flag not in _FLAGS_OF_KIND[kind]]
    if kind == "timeline" and "--run" in given:
        notes += [no_effect_note(flag, "when --run names the run") for flag in _CHOOSING_RUNS if flag in given]
    return notes
