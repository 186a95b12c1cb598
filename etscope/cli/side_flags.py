"""The flags of `diff` and `baseline save` that do nothing to the sides that were given."""

from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING

from etscope.cli.options import CaptureOptions
from etscope.support.caller import option

if TYPE_CHECKING:
    from etscope.inspector.regression.sample import Sample


def unused_flags(
    sides: Sequence["Sample"], warmup: int | None, select: str | None, files: CaptureOptions
) -> dict[str, str]:
    """Each such flag, and the reason, which follows "has no effect"."""
    captures = [side for side in sides if not side.is_baseline]
    if not captures:
        flags = _given_flags(files)
        if warmup is not None:
            flags.insert(0, "--warmup")
        if select is not None:
            flags.insert(0, "--select")
        return dict.fromkeys(flags, "on a baseline, whose times were worked out when it was saved")
    unused = {}
    if select is not None and len(captures) < len(sides):
        unused["--select"] = "on the side that is a baseline"
    counts_cycles = any(track.counts_cycles for side in captures for track in side.tracks.values())
    if files.clock_hz is not None and not counts_cycles:
        unused["--clock-hz"] = "when no capture counts cycles"
    if files.debug_buffer is not None:
        unused["--debug-buffer"] = "on timings"
    return unused


def _given_flags(files: CaptureOptions) -> list[str]:
    given = [each.name for each in fields(files) if getattr(files, each.name) != each.default]
    return ["--import" if name == "imports" else option(name) for name in given]
