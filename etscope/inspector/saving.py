"""Write a Profile's capture into a folder, with all that it takes to reopen with the same results."""

from dataclasses import replace
from functools import partial

from etscope.capture.manifest import Manifest
from etscope.capture.writing import writing_capture
from etscope.files.atomic import PathLike
from etscope.inspector.attribution.profile import Profile, join
from etscope.inspector.attribution.run_methods import words_of


def save_profile(profile: Profile, folder: PathLike, *, force: bool) -> None:
    capture = profile.capture
    settings = capture.settings
    remembered = capture.manifest or Manifest()
    manifest = replace(
        remembered,
        notes=[*remembered.notes, *capture.files.notes],
        ticks=settings.ticks or "",
        clock_hz=settings.clock_hz,
        stated_methods=words_of(settings.run_methods or ()),
        stated_phases=words_of(settings.phases or ()),
        salvage=settings.salvage,
        from_console_log=capture.from_console_log,
    )
    # Stale inputs and outputs are left out, since they would pass for this capture's.
    files = replace(capture.files, calls=None, eager=None) if capture.has_stale_outputs else capture.files
    carried = files.blobs()
    for blob in carried:
        blob.require_unchanged()
    with writing_capture(folder, carried=carried, force=force) as writer:
        writer.commit(files, manifest, check=partial(join, extensions=profile.extensions))
