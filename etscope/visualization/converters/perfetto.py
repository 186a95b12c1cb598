"""A Chrome trace, for Perfetto. Runs follow each other; each clock, and the modules on it, have their own track."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.attribution.profile import ALL_RUNS, Profile, Selection
from etscope.inspector.time.tables import time_table
from etscope.inspector.time.timeline import timeline_table
from etscope.support import progress
from etscope.support.frames import records, strict
from etscope.visualization.module_tree import along_timeline

_MAX_EVENTS = 200_000  # Keeps the file of a long capture small enough for a browser.
_UNIT = "us"  # The format's only unit.
_DECIMALS = 3  # Whole nanoseconds.
_GAP_BETWEEN_RUNS = 1
_PROCESS = 1
_FACTS = ("run", "phase", "instruction", "op", "module", "source", "backend", "holds")


@dataclass(frozen=True, kw_only=True)
class ChromeTrace:
    text: str
    runs_wanted: int
    runs_written: int


def chrome_trace(profile: Profile, runs: Sequence[int] | None, selection: Selection) -> ChromeTrace:
    """Write all the runs that are named. If none are, stop after the run that passes the limit on events."""
    wanted = list(runs or time_table(profile, "run", selection).to_frame()["run"])
    tracks = _Tracks()
    written = 0
    for run in progress.track(wanted, "Converting"):
        if not runs and len(tracks.slices) > _MAX_EVENTS:
            break
        timeline = timeline_table(profile, run, ALL_RUNS, unit=_UNIT)
        tracks.add_run(records(timeline.to_frame()))
        written += 1
    return ChromeTrace(text=tracks.to_json(), runs_wanted=len(wanted), runs_written=written)


class _Tracks:
    """To the format, a track is a thread, and an event with a duration is a slice."""

    def __init__(self) -> None:
        self.slices: list[dict[str, Any]] = []
        self._threads: dict[str, int] = {}
        self._run_start = 0.0

    def add_run(self, events: Sequence[Mapping[str, Any]]) -> None:
        for event in events:
            added = self._add(_track_of(event), event["name"], event["start"], event["duration"])
            added["cat"] = event["kind"] or "span"
            added["args"] = {name: event[name] for name in _FACTS if event.get(name) is not None}
        for clock in dict.fromkeys(event["clock"] for event in events):
            track = "modules" if clock == HOST_CLOCK else f"modules on {clock}"
            for span in along_timeline(event for event in events if event["clock"] == clock):
                added = self._add(track, span.module, span.start, span.width)
                added["cat"] = "module"
        run_length = max(event["start"] + event["duration"] for event in events)
        self._run_start += run_length + _GAP_BETWEEN_RUNS

    def to_json(self) -> str:
        names = [
            {"ph": "M", "pid": _PROCESS, "tid": thread, "name": "thread_name", "args": {"name": track}}
            for track, thread in self._threads.items()
        ]
        parents_first = sorted(self.slices, key=lambda event: (event["tid"], event["ts"], -event["dur"]))
        return json.dumps(strict({"traceEvents": names + parents_first, "displayTimeUnit": "ms"}))

    def _add(self, track: str, name: str, start: float, duration: float) -> dict[str, Any]:
        # Both ends are rounded, and not the duration, so that a child never ends after its parent.
        begin = round(self._run_start + start, _DECIMALS)
        end = round(self._run_start + start + duration, _DECIMALS)
        thread = self._threads.setdefault(track, len(self._threads) + 1)
        length = round(end - begin, _DECIMALS)
        added = {"ph": "X", "pid": _PROCESS, "tid": thread, "name": name, "ts": begin, "dur": length}
        self.slices.append(added)
        return added


def _track_of(event: Mapping[str, Any]) -> str:
    if event["level"] == "span":
        return "spans"
    if event["unit"] == _UNIT:
        return event["clock"]
    return f"{event['clock']} ({event['unit']} shown as µs)"
