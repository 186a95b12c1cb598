"""The entry points of `regression`, which accept an Inspector as either side."""

from typing import Any

from etscope.capture.opening import ReadSettings
from etscope.files import atomic
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.inspector import Inspector, profile_of
from etscope.inspector.regression.alike import BaseSideOpener
from etscope.inspector.regression.baseline import baseline_destination, write_baseline
from etscope.inspector.regression.comparison import compare, remembered_gate
from etscope.inspector.regression.diff import Diff
from etscope.inspector.regression.gate import Accept, gate_of
from etscope.inspector.regression.limits import ChangeLimits
from etscope.inspector.regression.result import Comparison
from etscope.inspector.regression.sampling import sample_of
from etscope.inspector.regression.sides import open_side

_NOTHING_STATED = ReadSettings()


def diff(
    base: Any,
    new: Any,
    *,
    phase: str | None = None,
    select: str | None = None,
    warmup: int | None = None,
    threshold: float = ChangeLimits.threshold,
    layer_threshold: float = ChangeLimits.layer_threshold,
    min_share: float = ChangeLimits.min_share,
    noise: float = ChangeLimits.noise,
    accept: Accept | None = None,
    **options: Any,
) -> Diff:
    """Did it get slower, and where? The limits are by default those that `compare` kept with the two, if it made them.

    Args:
        base: A trace, a capture, a folder of captures, a baseline, an Inspector, or a list of them.
        new: The same, after the change.
        phase: Only this phase, such as "decode".
        select: Only these runs of each capture, by number, such as "1:50".
        warmup: The runs to drop from each process; by default an eighth, from 1 to 5.
        threshold: The least change in a method's total that matters, such as 0.05 for 5%.
        layer_threshold: The same for a layer.
        min_share: The least part of the total that a layer's change must be.
        noise: The uniform shift that one process a side cannot rule out.
        accept: What may get worse: "outputs", "size", "memory", "load", "time" or "inconclusive", or a list of them.
        **options: Arguments of `Inspector.open`, for the files of both sides.
    """
    stated = {
        "threshold": threshold,
        "layer_threshold": layer_threshold,
        "min_share": min_share,
        "noise": noise,
        "accept": accept,
    }
    gate_of({}, **stated)  # A bad option is refused before the reading.
    among = Selection(phase=phase, select=select)
    base_sample = open_side(_with_profiles(base), warmup, options, among=among)
    new_sample = open_side(_with_profiles(new), warmup, options, among=among)
    gate = gate_of(remembered_gate(base_sample, new_sample), **stated)
    return Diff(compare(base_sample, new_sample, gate))


def save_baseline(
    captures: Any,
    path: atomic.PathLike,
    *,
    phase: str | None = None,
    select: str | None = None,
    warmup: int | None = None,
    commit: str | None = None,
    date: str | None = None,
    force: bool = False,
    **options: Any,
) -> None:
    """Write timings to a small file with no weights, which `diff` takes as a side.

    Args:
        captures: Anything that `diff` takes as a side.
        path: The JSON file to write, or `-` for standard output.
        phase: Only this phase, such as "decode".
        select: Only these runs of each capture, by number, such as "1:50".
        warmup: The runs to drop from each process; by default an eighth, from 1 to 5.
        commit: Its place in a history; by default the capture's, or else git's HEAD.
        date: By default that commit's.
        force: Also replace a file that etscope did not write, or that has changed since.
        **options: Arguments of `Inspector.open`.
    """
    among = Selection(phase=phase, select=select)
    destination = baseline_destination(path, captures, force=force)
    write_baseline(destination, open_side(_with_profiles(captures), warmup, options, among=among), commit, date)


def compare_with_baseline(
    new: Profile, baseline: Any, selection: Selection, *, stated: ReadSettings = _NOTHING_STATED
) -> Comparison:
    """Compare `new` with `baseline`, which is any side of `diff` and is read the way that `new` was.

    A `warmup` of 0 leaves the choice to the comparison. `stated` holds for both sides, whatever they remember.
    """
    dropped = selection.warmup or None
    among = Selection(phase=selection.phase, select=selection.select)
    base_sample = open_side(_with_profiles(baseline), dropped, {}, BaseSideOpener(new=new, stated=stated), among)
    new_sample = sample_of(new, dropped, among)
    return compare(base_sample, new_sample, gate_of(remembered_gate(base_sample, new_sample)))


def _with_profiles(side: Any) -> Any:
    if isinstance(side, Inspector):
        return profile_of(side)
    if isinstance(side, list | tuple):
        return [_with_profiles(member) for member in side]
    return side
