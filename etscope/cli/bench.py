from dataclasses import asdict
from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import ImportOption, imported
from etscope.cli.output import Output
from etscope.cli.run_options import DeviceOptions, FactoryArgument, listed, split_option, typed


@command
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
    where: DeviceOptions,
    imports: ImportOption = None,
    out: Output,
) -> None:
    """Compare runtimes, backends and their options. Each LIST is swept."""
    from etscope.targets.choosing import Place
    from etscope.workflows.bench.comparing import Effort, run_bench
    from etscope.workflows.bench.result import Agreement
    from etscope.workflows.bench.settings import sweep
    from etscope.workflows.factory import load_model

    sweeps = {}
    for backend_name, name, values in map(split_option, option or ()):
        sweeps[backend_name, name] = [typed(each) for each in listed([values])]
    if executor:
        sweeps["fused", "executor"] = listed(executor)
    if fuser:
        sweeps["fused", "fuser"] = listed(fuser)
    extensions = imported(imports)
    made = load_model(factory)
    modules = list(imports or ())
    if made.extensions.backends or made.extensions.operators:
        modules.append(factory.rpartition(":")[0])
    places = [Place(runtime=name, **asdict(where)) for name in listed(runtime)] or [Place(**asdict(where))]
    settings = sweep(places, listed(backend), sweeps, extensions + made.extensions)
    effort = Effort(processes=processes, runs=runs, warmup=warmup)
    result = run_bench(made, settings, effort, folder=captures, imports=modules, min_snr_db=min_snr, force=out.force)
    out.table(result.to_frame(), optional=["traced_low", "traced_high", "first_low", "first_high", "capture"])
    raise typer.Exit(0 if result.verdict is Agreement.MATCH else 1)
