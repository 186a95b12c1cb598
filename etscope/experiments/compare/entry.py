"""`etscope.compare`."""

from typing import Any

from etscope.experiments.compare.session import ComparePlan, run_comparison
from etscope.experiments.programs import open_program, real_target
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.files.atomic import PathLike
from etscope.files.blob import Source
from etscope.inspector.inspector import Inspector
from etscope.inspector.regression.diff import Diff
from etscope.inspector.regression.gate import Accept, MaxGrowth, gate_of
from etscope.inspector.regression.limits import DEFAULT_TIME_LIMIT, ChangeLimits
from etscope.targets.choosing import Place


def compare(
    base: Source | Inspector,
    new: Source | Inspector,
    *,
    inputs: Any = None,
    method: str | None = None,
    phase: str | None = None,
    runtime: str | None = None,
    device: str | None = None,
    runner: PathLike | None = None,
    threads: int | None = None,
    timeout: float | None = None,
    threshold: float = ChangeLimits.threshold,
    layer_threshold: float = ChangeLimits.layer_threshold,
    min_share: float = ChangeLimits.min_share,
    max_growth: MaxGrowth | None = None,
    accept: Accept | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    folder: PathLike | None = None,
    commit: str | None = None,
    date: str | None = None,
    force: bool = False,
    extensions: Extensions | None = None,
) -> Diff:
    """Run two programs in pairs, and say whether the new one is worse: in outputs, time, size, memory or load time.

    Args:
        base: A program, a folder with one and any of its record, weights and saved inputs, or an Inspector.
        new: The same, after the change.
        inputs: As `Inspector.numerics` takes them. By default the saved ones, or else the record's examples.
        method: Only this method.
        phase: Judge only this phase, such as "decode".
        runtime: By default "executorch", on this computer unless there is a device.
        device: Run there: "qemu[:CPU]", "ssh://[USER@]HOST[:PORT]" or "adb[:SERIAL]".
        runner: Your own build of etscope's runner.
        threads: How many the runtime uses.
        timeout: The seconds after which one job is given up, with an error.
        threshold: The least change in a method's total that matters, such as 0.05 for 5%.
        layer_threshold: The same for a layer.
        min_share: The least part of the total that a layer's change must be.
        max_growth: By default {"size": 0.05, "memory": 0.05, "load": 0.25}; or text such as "size=10%".
        accept: What may get worse: "outputs", "size", "memory", "load", "time" or "inconclusive", or a list of them.
        time_limit: The seconds after which no more pairs are started. The verdict may then be "inconclusive".
        folder: Where to keep the two captures, as `base` and `new`.
        commit: The new one's place in a history; by default its capture's, or else git's HEAD.
        date: By default that commit's.
        force: Also replace a file that etscope did not write, or that has changed since.
        extensions: Your own operators and backends.
    """
    plan = ComparePlan(
        inputs=inputs,
        methods=[method] if method else [],
        phase=phase,
        gate=gate_of(
            {},
            threshold=threshold,
            layer_threshold=layer_threshold,
            min_share=min_share,
            max_growth=max_growth,
            accept=accept,
        ),
        commit=commit,
        date=date,
        time_limit=time_limit,
        folder=folder,
        force=force,
    )
    target = real_target(Place(runtime=runtime, device=device, runner=runner, threads=threads, timeout=timeout))
    target.prepare()
    programs = [open_program(side, extensions=extensions or NO_EXTENSIONS) for side in (base, new)]
    return Diff(run_comparison(programs, target, plan))
