"""Open whatever was given as a side: a trace, a capture, a folder of captures, a baseline, an Inspector, or a list."""

import os
from typing import Any

from etscope.capture.finding import Role, captures_in, find_files
from etscope.errors import UsageError
from etscope.files import atomic
from etscope.files.blob import open_blob
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.inspector import Inspector, profile_of
from etscope.inspector.regression.baseline import baseline_text, is_baseline, read_baseline
from etscope.inspector.regression.sample import Sample, pooled, sample_of
from etscope.support import progress


def open_side(side: Any, warmup: int | None, options: dict[str, Any]) -> Sample:
    """`options` go to `Inspector.open`."""
    if isinstance(side, Inspector):
        side = profile_of(side)
    if isinstance(side, Profile):
        return sample_of(side.timings, side.units, warmup)
    if isinstance(side, list | tuple):
        if not side:
            raise UsageError("diff", "a side has no captures", "Give at least one.")
        samples = [open_side(each, warmup, options) for each in progress.track(side, "Reading captures")]
        return pooled(samples[0].name + (f" and {len(side) - 1} more" if len(side) > 1 else ""), samples)
    if isinstance(side, str | os.PathLike) and os.path.isdir(side):
        if members := captures_in(side):
            shared = find_files(side)  # The program and record may lie once, beside the captures.
            defaults = {
                option: shared.only(role, options.get(option))
                for option, role in (("etrecord", Role.RECORD), ("pte", Role.PROGRAM))
            }
            return pooled(
                os.fspath(side),
                [open_side(each, warmup, options | defaults) for each in progress.track(members, "Reading captures")],
            )
    elif is_baseline(side := open_blob(side)):
        return read_baseline(side)
    return open_side(Inspector.open(side, **options), warmup, options)


def save_baseline(captures: Any, path: atomic.PathLike, *, warmup: int | None = None, **options: Any) -> None:
    """Write the timings of a side of `diff` to a small file with no weights. `options` go to `Inspector.open`."""
    atomic.write(path, baseline_text(open_side(captures, warmup, options)))
