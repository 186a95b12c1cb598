"""`etscope.bench`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from etscope.errors import UsageError
from etscope.experiments.bench.programs import SizedProgram, example_inputs, exports, ready_programs
from etscope.experiments.bench.result import Bench
from etscope.experiments.bench.session import BenchOptions, run_bench
from etscope.experiments.bench.settings import OptionSweeps, combinations, export_settings, option_words
from etscope.experiments.programs import open_program
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.files.atomic import PathLike
from etscope.inspector.inspector import Inspector
from etscope.support.caller import option
from etscope.targets.choosing import Place, target_for
from etscope.targets.job import RunLimits
from etscope.workflows.factory import made_from

Sweeps = Mapping[str, Mapping[str, Any]]  # By backend and option: a value, or a list of those to try.


def bench(
    program: Any,
    inputs: Any = None,
    *,
    threads: int | Sequence[int] | None = None,
    runtime: str | Sequence[str] | None = None,
    backends: str | Sequence[str] = (),
    executor: str | Sequence[str] = (),
    fuser: str | Sequence[str] = (),
    backend_options: Sweeps | None = None,
    device: str | None = None,
    runner: PathLike | None = None,
    timeout: float | None = None,
    processes: int = 6,
    runs: int = 20,
    warmup: int = 3,
    min_snr_db: float | None = None,
    folder: PathLike | None = None,
    force: bool = False,
    extensions: Extensions | None = None,
) -> pd.DataFrame:
    """Time each combination of the settings given. The other arguments are as for `profile`.

    Args:
        program: A ready program, a folder with one, or an Inspector; or a model, as `profile` takes it.
        inputs: One set, or a list of tuples or of files, with one for each size. A model is exported for each.
        threads: The numbers of threads to try.
        runtime: "executorch", "reference", or both.
        backends: For a model, those to try, such as ["none", "fused", "lowbit+fused"].
        executor: For `fused`: "simple", "profiling", or both.
        fuser: For `fused`: any of "none", "fold" and "inductor".
        backend_options: As {backend: {option: values}}.
        processes: How many times each setting is loaded afresh. On ExecuTorch's runtime, that is in a new process.
        runs: The timed runs after each load.
        warmup: The runs between the first and those.
        min_snr_db: The agreement to ask for; by default what the program's number format allows.
        folder: Where to keep a capture of each setting.
    """
    options = BenchOptions(
        threads=listed(threads) or [None],
        processes=processes,
        runs=runs,
        warmup=warmup,
        min_snr_db=min_snr_db,
        folder=folder,
        force=force,
    )
    places = [Place(runtime=name, device=device, runner=runner, timeout=timeout) for name in listed(runtime) or [None]]
    sweeps = with_fused(backend_options or {}, executor, fuser)
    return sweep_settings(
        program, inputs, places, listed(backends), sweeps, options, extensions or NO_EXTENSIONS
    ).to_frame()


def with_fused(sweeps: Sweeps, executor: str | Sequence[str], fuser: str | Sequence[str]) -> Sweeps:
    given = {name: values for name, values in (("executor", executor), ("fuser", fuser)) if values}
    return {**sweeps, "fused": {**sweeps.get("fused", {}), **given}} if given else sweeps


def sweep_settings(
    program: Any,
    inputs: Any,
    places: Sequence[Place],
    backends: Sequence[str],
    sweeps: Sweeps,
    options: BenchOptions,
    extensions: Extensions,
) -> Bench:
    for threads in options.threads:
        RunLimits(threads=threads)  # A bad number is refused before the exports.
    values = {(backend, name): listed(swept) for backend in sweeps for name, swept in sweeps[backend].items()}
    if _is_ready(program):
        if backends:
            raise UsageError(option("backends"), "a ready program has its backends", "Leave this out, or name a model.")
        return run_bench(_ready(program, inputs, places, values, extensions), options)
    given = made_from(program, inputs)
    extensions += given.extensions
    sizes = example_inputs(given.inputs)
    settings = export_settings(places, backends, values, extensions)
    programs = [sized for setting in settings for sized in exports(given.model, sizes, setting, extensions)]
    return run_bench(programs, options)


def listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple | range) else [] if values is None else [values]


def _is_ready(program: Any) -> bool:
    if isinstance(program, str):
        return os.path.exists(program) or not program.rpartition(":")[2].isidentifier() or ":" not in program
    return isinstance(program, os.PathLike | bytes | Inspector)


def _ready(
    program: Any, inputs: Any, places: Sequence[Place], values: OptionSweeps, extensions: Extensions
) -> list[SizedProgram]:
    profile = open_program(program, extensions=extensions)
    parsed = profile.capture.require_program("bench")
    programs: list[SizedProgram] = []
    for place in places:
        target = target_for(place, parsed, profile.extensions)
        for options in combinations([backend for backend, _ in values], values):
            target.check_options(options)
            label = " ".join([target.runtime, *option_words(options)])
            programs += ready_programs(profile, label, replace(place, runtime=target.runtime), inputs, options)
    return programs
