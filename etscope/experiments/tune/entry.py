"""`etscope.tune`."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from etscope.capture.writing import writing_capture
from etscope.errors import UsageError
from etscope.experiments.programs import real_target
from etscope.experiments.tune.accuracy import Floor, Metric
from etscope.experiments.tune.result import Tuning
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.files.atomic import PathLike, scratch_folder
from etscope.lowering.recipes import Recipe
from etscope.support.caller import option
from etscope.support.results import PassOrFail
from etscope.targets.choosing import Place
from etscope.targets.executorch.imports import import_executorch, quietly
from etscope.workflows.factory import load_recipe, made_from

_CHANNELS_LAST = "The chosen program takes images channels-last: the application must pass them as NHWC."


def tune(
    model: Any,
    inputs: Any = None,
    *,
    dynamic_shapes: Any = None,
    recipe: Recipe | str | None = None,
    min_snr_db: float | None = None,
    metric: Metric | None = None,
    min_score: float | None = None,
    minimize: str = "time",
    device: str | None = None,
    runner: PathLike | None = None,
    threads: int | None = None,
    timeout: float | None = None,
    folder: PathLike | None = None,
    force: bool = False,
    extensions: Extensions | None = None,
) -> pd.DataFrame:
    """Find the fastest or smallest XNNPACK program that keeps a given accuracy, by choosing each layer's precision.

    Args:
        model: A float module or ExportedProgram, or "MODULE.py:FACTORY" for a function that returns one.
        inputs: A list of tuples of tensors, or a file of them. Every second one is held out from calibration.
        dynamic_shapes: For a module, as `torch.export.export` takes them. Every candidate keeps them.
        recipe: Your own lowering, as for `profile`. It must delegate to XNNPACK.
        min_snr_db: The least SNR against the float model, for each output on each held-out input.
        metric: Your own measure, `metric(outputs, float_outputs, numbers)`, where higher is better. The three lists
            have an entry for each call, and `numbers` are the calls' places in `inputs`.
        min_score: The least that `metric` may give.
        minimize: "time" or "size".
        device: Measure there: "qemu[:CPU]", "ssh://[USER@]HOST[:PORT]" or "adb[:SERIAL]". By default, here.
        runner: Your own build of etscope's runner.
        threads: How many the runtime uses.
        timeout: The seconds after which one job is given up.
        folder: Where to write the chosen program, its record and trace, and `export.py`.
        force: Also replace a file that etscope did not write, or that has changed since.
        extensions: Your own operators.

    Returns:
        A row for each candidate. `attrs` has the `verdict`, and the chosen `plan`.
    """
    floor = Floor(min_snr_db=min_snr_db, metric=metric, min_score=min_score)
    place = Place(device=device, runner=runner, threads=threads, timeout=timeout)
    return run_tuning(
        model,
        inputs,
        floor,
        minimize,
        place,
        folder,
        extensions or NO_EXTENSIONS,
        dynamic_shapes=dynamic_shapes,
        recipe=recipe,
        force=force,
    ).to_frame()


def run_tuning(
    model: Any,
    inputs: Any,
    floor: Floor,
    minimize: str,
    place: Place,
    folder: PathLike | None,
    extensions: Extensions,
    *,
    dynamic_shapes: Any = None,
    recipe: Recipe | str | None = None,
    force: bool = False,
) -> Tuning:
    if minimize not in ("time", "size"):
        raise UsageError(option("minimize"), f"{minimize} cannot be minimized", "Choose time or size.")
    target = real_target(place)
    target.require_any_job("tune")
    import_executorch("exir")
    with quietly():  # These import ExecuTorch and torchao, which print.
        from etscope.experiments.tune import script
        from etscope.experiments.tune.measuring import PlanMeasurer
        from etscope.experiments.tune.session import TuningSession
        from etscope.experiments.tune.subject import subject_of

    with ExitStack() as stack:
        writer = None if folder is None else stack.enter_context(writing_capture(folder, inputs=inputs, force=force))
        beside = script.destinations(writer) if writer else {}
        scratch = writer.scratch if writer else stack.enter_context(scratch_folder())
        target.prepare()
        factory = model if isinstance(model, str) else None
        given = made_from(model, None)
        stack.enter_context(torch.no_grad())
        subject = subject_of(given, inputs, dynamic_shapes, factory or "the model")
        samples = subject.samples
        bench = PlanMeasurer(subject, load_recipe(recipe), floor, target, extensions + given.extensions, scratch)
        session = TuningSession(bench, samples, floor, minimize)
        chosen = session.run()
        notes = [*samples.notes(), *subject.notes, *session.notes, *(chosen.manifest.notes if chosen else ())]
        notes += [_CHANNELS_LAST] if chosen and chosen.plan.channels_last else []
        in_float = dict.fromkeys(bench.simulation.layers, "float")
        result = Tuning(
            rows=session.candidates(chosen),
            verdict=PassOrFail.of(chosen is not None),
            plan=in_float | session.as_it_came_out(chosen).by_layer if chosen else None,
            exports=bench.exports,
            minimize=minimize,
            min_snr_db=floor.min_snr_db,
            min_score=floor.min_score,
            floor=str(floor),
            target=target.description,
            notes=notes + bench.notes(),
        )
        if chosen and writer and folder is not None:
            from etscope.visualization.plots.kinds import image

            plot = image("tradeoff", result.to_frame(), "png")
            contents = script.contents(Path(folder), subject, chosen, factory, recipe, plot)
            writer.commit(
                replace(chosen.profile.capture.files, manifest=None),
                chosen.manifest,
                check=lambda _: None,
                beside={beside[name]: content for name, content in contents.items()},
            )
        return result
