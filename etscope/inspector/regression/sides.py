"""Open whatever was given as a side: a trace, a capture, a folder of captures, a baseline, a Profile, or a list."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

from etscope.capture.finding import Role, captures_in, find_files
from etscope.errors import UsageError
from etscope.files.blob import Source, open_blob
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.opening import open_profile
from etscope.inspector.regression.baseline import is_baseline, read_baseline
from etscope.inspector.regression.pooling import pooled
from etscope.inspector.regression.sample import Sample
from etscope.inspector.regression.sampling import sample_of
from etscope.support import progress
from etscope.support.garbage import gc_paused

_log = logging.getLogger(__name__)


@gc_paused()
def open_side(
    side: Source | Profile | list[Any] | tuple[Any, ...], warmup: int | None, options: Mapping[str, Any]
) -> Sample:
    """`options` go to `open_profile`."""
    if isinstance(side, Profile):
        return sample_of(side, warmup)
    if isinstance(side, list | tuple):
        return _open_list(side, warmup, options)
    if isinstance(side, str | os.PathLike) and os.path.isdir(side):
        return _open_folder(side, warmup, options)
    blob = open_blob(side)
    if is_baseline(blob):
        _log.debug("Reading %s as a baseline", blob.name)
        return read_baseline(blob)
    return sample_of(open_profile(blob, **options), warmup)


def _open_list(sides: Sequence[Any], warmup: int | None, options: Mapping[str, Any]) -> Sample:
    if not sides:
        raise UsageError("diff", "a side has no captures", "Give at least one.")
    samples = _open_each(sides, warmup, options)
    name = samples[0].name
    if len(samples) > 1:
        name += f" and {len(samples) - 1} more"
    return pooled(name, samples)


def _open_folder(folder: str | os.PathLike[str], warmup: int | None, options: Mapping[str, Any]) -> Sample:
    members = captures_in(folder)
    if not members:
        return sample_of(open_profile(folder, **options), warmup)
    _log.debug("Pooling the %d captures in %s", len(members), folder)
    beside = find_files(folder)  # The program and record may lie once, beside the captures.
    shared = {
        "etrecord": beside.only(Role.RECORD, options.get("etrecord")),
        "pte": beside.only(Role.PROGRAM, options.get("pte")),
    }
    return pooled(os.fspath(folder), _open_each(members, warmup, {**options, **shared}))


def _open_each(sides: Sequence[Any], warmup: int | None, options: Mapping[str, Any]) -> list[Sample]:
    return [open_side(side, warmup, options) for side in progress.track(sides, "Reading captures")]
