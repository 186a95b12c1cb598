from dataclasses import asdict
from typing import Annotated, Any

import typer

from etscope.cli.command import command
from etscope.cli.options import ImportOption, MinSnrOption, WarmupOption, imported
from etscope.cli.output import Output
from etscope.cli.plot import PlotOption, plot_saver
from etscope.cli.run_options import ConnectionOptions, listed, split_option, typed
from etscope.errors import UsageError

_GIVE_WAY = (
    "first_time load_time ratio_low ratio_high".split()
    + "traced_time threads input_shapes traced_low traced_high first_low first_high capture".split()
)


@command
def bench(
    program: Annotated[
        str,
        typer.Argument(metavar="PROGRAM | MODULE.py:FACTORY", help="A program or its folder, or a model's factory."),
    ],
    *,
    threads: Annotated[list[str] | None, typer.Option(metavar="LIST", help="Such as 1,2,4.")] = None,
    inputs: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Inputs. Repeat it with an .npz or .pt file for each size.")
    ] = None,
    runtime: Annotated[list[str] | None, typer.Option(metavar="LIST", help="reference, executorch.")] = None,
    backend: Annotated[
        list[str] | None, typer.Option("--backend", metavar="LIST", help="Such as none,fused,lowbit+fused,xnnpack.")
    ] = None,
    executor: Annotated[list[str] | None, typer.Option(metavar="LIST", help="For fused: simple, profiling.")] = None,
    fuser: Annotated[list[str] | None, typer.Option(metavar="LIST", help="For fused: none, fold, inductor.")] = None,
    option: Annotated[list[str] | None, typer.Option(metavar="BACKEND.NAME=LIST", help="Any backend option.")] = None,
    processes: Annotated[int, typer.Option(min=1, metavar="N", help="Fresh loads of each setting.")] = 6,
    runs: Annotated[int, typer.Option(min=1, metavar="N", help="Timed runs after each load.")] = 20,
    warmup: WarmupOption = 3,
    min_snr: MinSnrOption = None,
    captures: Annotated[str, typer.Option(metavar="FOLDER", help="Where to save a capture per setting.")] = "bench",
    plot: PlotOption = None,
    where: ConnectionOptions,
    imports: ImportOption = None,
    out: Output,
) -> None:
    """Time a model on several threads, input sizes, runtimes or backends. Each LIST is swept."""
    from etscope.experiments.bench.entry import sweep_settings, with_fused
    from etscope.experiments.bench.result import Agreement
    from etscope.experiments.bench.session import BenchOptions
    from etscope.targets.choosing import Place
    from etscope.visualization.terminal import paragraph, table_text, with_notes

    save_plot = plot_saver(plot, "bench", force=out.force)
    sweeps: dict[str, dict[str, Any]] = {}
    for backend_name, name, values in map(split_option, option or ()):
        sweeps.setdefault(backend_name, {})[name] = [typed(value) for value in listed([values])]
    options = BenchOptions(
        threads=[*map(_count, listed(threads))] or [None],
        processes=processes,
        runs=runs,
        warmup=warmup,
        min_snr_db=min_snr,
        folder=captures,
        force=out.force,
    )
    places = [Place(runtime=name, **asdict(where)) for name in listed(runtime)] or [Place(**asdict(where))]
    swept = with_fused(sweeps, listed(executor), listed(fuser))
    result = sweep_settings(program, inputs, places, listed(backend), swept, options, imported(imports))
    table = result.to_frame()

    def text() -> str:
        conclusion = "".join(paragraph(line, out.width) for line in result.conclusion())
        return with_notes(f"{conclusion}\n{table_text(table, out.width, _GIVE_WAY)}", result.notes, out.width)

    out.table(table, text=text)
    save_plot(table)
    raise typer.Exit(1 if result.verdict is Agreement.MISMATCH else 0)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise UsageError("--threads", f"{text} is not a number of threads", "Write it like 1,2,4.")
    return int(text)
