"""Open whatever was given as a side: a trace, a capture, a folder of captures, a baseline, a Profile, or a list."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from etscope.capture.finding import FileRole, captures_in, find_files
from etscope.errors import UsageError
from etscope.files.blob import Source, open_blob
from etscope.inspector.attribution.profile import ALL_RUNS, Profile, Selection
from etscope.inspector.opening import open_profile
from etscope.inspector.regression.baseline import is_baseline, read_baseline
from etscope.inspector.regression.pooling import pooled
from etscope.inspector.regression.sample import SideSample
from etscope.inspector.regression.sampling import sample_of
from etscope.support import progress
from etscope.support.garbage import gc_paused

_log = logging.getLogger(__name__)


Side = Source | Profile | list[Any] | tuple[Any, ...]


@gc_paused()
def open_side(
    side: Side,
    warmup: int | None,
    options: Mapping[str, Any],
    opener: Callable[..., Profile] = open_profile,
    among: Selection = ALL_RUNS,
) -> SideSample:
    """Each capture in it is opened as `opener(capture, **options)`."""
    return _SideReader(warmup=warmup, options=options, opener=opener, among=among).read(side)


@dataclass(frozen=True, kw_only=True)
class _SideReader:
    warmup: int | None
    options: Mapping[str, Any]
    opener: Callable[..., Profile]
    among: Selection

    def read(self, side: Side) -> SideSample:
        if isinstance(side, Profile):
            return sample_of(side, self.warmup, self.among)
        if isinstance(side, list | tuple):
            return self._read_list(side)
        if isinstance(side, str | os.PathLike) and os.path.isdir(side):
            return self._read_folder(side)
        blob = open_blob(side)
        if is_baseline(blob):
            _log.debug("Reading %s as a baseline", blob.name)
            return _in_phase(read_baseline(blob), self.among.phase)
        return self._read_capture(blob)

    def read_each(self, sides: Sequence[Side]) -> list[SideSample]:
        return [self.read(side) for side in progress.track(sides, "Reading captures")]

    def _read_list(self, sides: Sequence[Side]) -> SideSample:
        if not sides:
            raise UsageError("diff", "a side has no captures", "Give at least one.")
        samples = self.read_each(sides)
        return samples[0] if len(samples) == 1 else pooled(f"{samples[0].name} and {len(samples) - 1} more", samples)

    def _read_folder(self, folder: str | os.PathLike[str]) -> SideSample:
        members = captures_in(folder)
        if not members:
            return self._read_capture(folder)
        _log.debug("Pooling the %d captures in %s", len(members), folder)
        beside = find_files(folder)  # The program and record may lie once, beside the captures.
        shared = {
            "etrecord": beside.only(FileRole.RECORD, self.options.get("etrecord")),
            "pte": beside.only(FileRole.PROGRAM, self.options.get("pte")),
        }
        with_shared = replace(self, options={**self.options, **shared})
        return pooled(os.fspath(folder), with_shared.read_each(members))

    def _read_capture(self, capture: Source) -> SideSample:
        return sample_of(self.opener(capture, **self.options), self.warmup, self.among)


def _in_phase(baseline: SideSample, phase: str | None) -> SideSample:
    if phase is None:
        return baseline
    tracks = {key: track for key, track in baseline.tracks.items() if key.phase == phase}
    if not tracks:
        remedy = "Save it again, from runs in that phase."
        raise UsageError(baseline.name, f"this baseline has no phase {phase}", remedy)
    return replace(baseline, tracks=tracks)
