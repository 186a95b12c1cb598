from typing import Annotated

import typer

from etscope.cli.options import with_option_groups
from etscope.cli.output import Output
from etscope.cli.run_options import FactoryArgument, listed, split_option, typed


@with_option_groups
def bench(
    factory: FactoryArgument,
    *,
    runtime: Annotated[list[str] | None, typer.Option(metavar="LIST", help="reference, executorch.")] = None,
    backend: Annotated[
        list[str] | None,
        typer.Option("--backend", "--backends", metavar="LIST", help="Such as none,fused,lowbit+fused,xnnpack."),
    ] = None,
    executor: Annotated[list[str] | None, typer.Option(metavar="LIST", help="For fused: simple, profiling.")] = None,
    fuser: Annotated[list[str] | None, typer.Option(metavar="LIST", help="For fused: none, fold, inductor.")] = None,
    option: Annotated[list[str] | None, typer.Option(metavar="BACKEND.NAME=LIST", help="Any backend option.")] = None,
    processes: Annotated[int, typer.Option(min=1, metavar="N", help="Fresh processes per setting.")] = 3,
    runs: Annotated[int, typer.Option(min=1, metavar="N", help="Timed runs per process.")] = 20,
    warmup: Annotated[int, typer.Option(min=0, metavar="N", help="Runs between the first and those.")] = 3,
    min_snr: Annotated[
        float | None,
        typer.Option(
            metavar="DB", help="The agreement with eager PyTorch to ask for; by default 60, or 15 with lowbit."
        ),
    ] = None,
    captures: Annotated[str, typer.Option(metavar="FOLDER", help="Where to save a capture per setting.")] = "bench",
    out: Output,
) -> None:
    """Compare runtimes, backends and their options. Each LIST is swept."""
    from etscope.workflows.benchmarking import run_bench, sweep

    sweeps = {
        (backend_name, name): [typed(each) for each in listed([value])]
        for backend_name, name, value in map(split_option, option or ())
    }
    sweeps |= {("fused", name): listed(values) for name, values in (("executor", executor), ("fuser", fuser)) if values}
    settings = sweep(listed(runtime), listed(backend), sweeps)
    table = run_bench(factory, settings, captures, processes=processes, runs=runs, warmup=warmup, min_snr_db=min_snr)
    out.table(
        table,
        optional=["traced_low", "traced_high", "first_low", "first_high", "runtime", "backends", "options", "capture"],
    )
    raise typer.Exit(table.attrs["verdict"] != "match")
