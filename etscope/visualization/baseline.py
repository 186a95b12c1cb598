"""Compare the capture that a view shows with a baseline, which is read the way that the capture was."""

import logging
import os
from dataclasses import dataclass, replace
from typing import Any

from etscope.capture.finding import NamedFiles, Role, captures_in, find_files
from etscope.capture.opening import Capture, ReadSettings, open_capture
from etscope.errors import MismatchError, UsageError
from etscope.files.blob import Source, open_blob
from etscope.inspector.attribution.profile import Profile, join
from etscope.inspector.comparing import compare_sides
from etscope.inspector.inspector import Inspector
from etscope.inspector.regression.baseline import is_baseline
from etscope.inspector.regression.result import Comparison
from etscope.support import progress
from etscope.support.garbage import gc_paused

_NOTHING_STATED = ReadSettings()
_log = logging.getLogger(__name__)


@gc_paused()
def compare_with_baseline(
    new: Profile, baseline: Any, *, warmup: int, stated: ReadSettings = _NOTHING_STATED
) -> Comparison:
    """`baseline` is any side of `diff`. A `warmup` of 0 leaves the choice to the comparison.

    Each of its settings is the first that there is of: `stated`, for both sides; what it remembers; and `new`'s.
    """
    base = _BaselineReader(new=new, stated=stated).open_side(baseline)
    return compare_sides(base, new, warmup=warmup or None)


@dataclass(frozen=True, kw_only=True)
class _BaselineReader:
    new: Profile
    stated: ReadSettings

    def open_side(self, side: Any) -> Any:
        """The same side, with each capture in it opened."""
        if isinstance(side, Inspector):
            return side
        if isinstance(side, list | tuple):
            return [self.open_side(each) for each in side]
        if isinstance(side, str | os.PathLike) and os.path.isdir(side):
            return self._open_folder(side)
        blob = open_blob(side)
        if is_baseline(blob):  # Its times were converted when it was saved.
            return blob
        return self._open_capture(blob, NamedFiles())

    def _open_folder(self, folder: str | os.PathLike[str]) -> Profile | list[Profile]:
        members = captures_in(folder)
        if not members:
            return self._open_capture(folder, NamedFiles())
        found = find_files(folder)  # The program and record may lie once, beside the captures.
        shared = NamedFiles(etrecord=found.only(Role.RECORD), pte=found.only(Role.PROGRAM))
        return [self._open_capture(member, shared) for member in progress.track(members, "Reading captures")]

    def _open_capture(self, source: Source, named: NamedFiles) -> Profile:
        capture = open_capture(source, named, replace(self.stated, salvage=self.new.capture.settings.salvage))
        capture = replace(capture, settings=self._settings_for(capture))
        try:
            return self._as_the_same_program(capture) or join(capture, self.new.extensions)
        except UsageError as error:
            if capture.settings.run_methods is None:
                raise
            remedy = (
                "The baseline is read with the capture's run methods. Give some that fit both, such as "
                "prefill,decode*, or save the baseline with its own: `etscope baseline save --run-methods`."
            )
            raise UsageError(error.subject, error.cause, remedy) from None

    def _settings_for(self, capture: Capture) -> ReadSettings:
        own = capture.settings
        inherited = self.new.capture.settings
        settings = replace(own, ticks=own.ticks or inherited.ticks, clock_hz=own.clock_hz or inherited.clock_hz)
        recorded_its_methods = capture.manifest is not None and bool(capture.manifest.run_methods)
        if own.run_methods or recorded_its_methods:
            return settings
        return replace(settings, run_methods=inherited.run_methods)

    def _as_the_same_program(self, capture: Capture) -> Profile | None:
        """A bare trace with the new side's program and record, if it has exactly the same events."""
        lender = self.new.capture
        is_bare = capture.program is None and capture.record is None
        if not is_bare or (lender.program is None and lender.record is None):
            return None
        completed = replace(capture, program=lender.program, record=lender.record, external_data=lender.external_data)
        try:
            profile = join(completed, self.new.extensions)
        except (MismatchError, UsageError) as error:
            _log.debug("The baseline is read as a trace alone: %s", error)
            return None
        # One delegate call fits any program that is one delegate call, so the kernels inside it must agree too.
        return profile if _events(profile) == _events(self.new) else None


def _events(profile: Profile) -> set[tuple[str, int | None, str]]:
    return {(site.method, site.instruction, site.name) for site in profile.timings.sites}
