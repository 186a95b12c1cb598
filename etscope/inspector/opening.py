"""Open the files that a caller names as a Profile."""

import logging
from collections.abc import Sequence

from etscope.capture.opening import NamedFiles, ReadSettings, open_capture
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.files.blob import Source, Sources
from etscope.inspector.attribution.profile import Profile, join
from etscope.support.garbage import gc_paused

_log = logging.getLogger(__name__)


@gc_paused()
def open_profile(
    capture: Source,
    *,
    etrecord: Source | None = None,
    pte: Source | None = None,
    data: Sources | None = None,
    bundle: Source | None = None,
    debug_buffer: Source | None = None,
    run_methods: str | Sequence[str] | None = None,
    phases: str | Sequence[str] | None = None,
    ticks: str | None = None,
    clock_hz: float | None = None,
    salvage: bool = False,
    extensions: Extensions | None = None,
) -> Profile:
    """The arguments are those of `Inspector.open`."""
    named = NamedFiles(etrecord=etrecord, pte=pte, data=data, bundle=bundle, debug_buffer=debug_buffer)
    settings = ReadSettings(run_methods=run_methods, phases=phases, ticks=ticks, clock_hz=clock_hz, salvage=salvage)
    profile = join(open_capture(capture, named, settings), extensions or NO_EXTENSIONS)
    _log.debug("Opened %s; its clock counts %s", profile.capture.name, profile.units.ticks)
    return profile
