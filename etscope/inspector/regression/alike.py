"""Open the captures that one is compared with, the way that it was opened itself."""

import logging
from dataclasses import dataclass, replace

from etscope.capture.finding import NamedFiles
from etscope.capture.opening import Capture, ReadSettings, open_capture
from etscope.errors import MismatchError, UsageError
from etscope.files.blob import Source
from etscope.inspector.attribution.profile import Profile, join

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class BaseSideOpener:
    """Opens the base. Each setting comes from `stated`, or else from what the capture remembers, or else from `new`."""

    new: Profile
    stated: ReadSettings

    def __call__(self, source: Source, *, etrecord: Source | None = None, pte: Source | None = None) -> Profile:
        named = NamedFiles(etrecord=etrecord, pte=pte)
        capture = open_capture(source, named, replace(self.stated, salvage=self.new.capture.settings.salvage))
        capture = replace(capture, settings=self._settings_for(capture))
        try:
            return self._as_the_same_program(capture) or join(capture, self.new.extensions)
        except UsageError as error:
            if capture.settings.run_methods is None and capture.settings.phases is None:
                raise
            remedy = (
                "The baseline is read with the capture's run methods and phases. Give some that fit both, such as "
                "prefill,decode*, or save the baseline with its own: `etscope baseline save --run-methods`."
            )
            raise UsageError(error.subject, error.cause, remedy) from None

    def _settings_for(self, capture: Capture) -> ReadSettings:
        remembered = capture.settings
        inherited = self.new.capture.settings
        ticks, clock_hz = remembered.ticks or inherited.ticks, remembered.clock_hz or inherited.clock_hz
        settings = replace(remembered, ticks=ticks, clock_hz=clock_hz, phases=remembered.phases or inherited.phases)
        recorded_its_methods = capture.manifest is not None and bool(capture.manifest.run_methods)
        if remembered.run_methods or recorded_its_methods:
            return settings
        return replace(settings, run_methods=inherited.run_methods)

    def _as_the_same_program(self, capture: Capture) -> Profile | None:
        """Join a bare trace with the new side's program and record, if it has exactly the same events."""
        lender = self.new.capture
        is_bare = capture.program is None and capture.record is None
        if not is_bare or (lender.program is None and lender.record is None):
            return None
        completed = replace(
            capture, program=lender.program, record=lender.record, external_weights=lender.external_weights
        )
        try:
            profile = join(completed, self.new.extensions)
        except (MismatchError, UsageError) as error:
            _log.debug("The baseline is read as a trace alone: %s", error)
            return None
        # One delegate call fits any program that is one delegate call, so the kernels inside it must agree too.
        return profile if _events(profile) == _events(self.new) else None


def _events(profile: Profile) -> set[tuple[str, int | None, str]]:
    return {(site.method, site.instruction, site.name) for site in profile.timings.sites}
