"""Write a capture for another viewer: Perfetto, Model Explorer or Graphviz."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from etscope.errors import UsageError
from etscope.files.atomic import PathLike
from etscope.files.destination import Destination
from etscope.inspector.attribution.profile import ALL_RUNS, Profile, Selection
from etscope.inspector.inspector import Inspector, profile_of
from etscope.support.caller import for_caller, option
from etscope.visualization.converters import graphviz, model_explorer, perfetto
from etscope.visualization.converters.nodes import nodes_by_method

_SUFFIXES = {"perfetto": [".json"], "model-explorer": [".json"], "dot": [".dot", ".gv"]}
_log = logging.getLogger(__name__)


def convert(
    inspector: Inspector,
    to: str,
    path: PathLike,
    *,
    runs: Sequence[int] | None = None,
    phase: str | None = None,
    select: str | None = None,
    force: bool = False,
) -> list[str]:
    """Write the capture in another viewer's format, and return notes on what was written.

    Args:
        inspector: The capture.
        to: "perfetto" for the runs' events; "model-explorer" or "dot" for the graph.
        path: The file to write, or "-" for standard output. Model Explorer gets a second file beside it.
        runs: For Perfetto, the numbers of the runs; by default all, up to a limit on the events.
        phase: Only this phase's runs.
        select: Only these runs, by number, such as "1:50".
        force: Also replace a file that etscope did not write, or that has changed since.
    """
    destination = viewer_destination(to, path, force=force)
    return write_for_viewer(profile_of(inspector), to, destination, runs, Selection(phase=phase, select=select))


def viewer_destination(viewer: str, path: PathLike, *, force: bool) -> Destination:
    if viewer not in _SUFFIXES:
        raise UsageError(option("to"), f"{viewer} is not a format", f"Choose one of {', '.join(_SUFFIXES)}.")
    return Destination(path, "a converted capture", suffixes=_SUFFIXES[viewer], force=force)


def write_for_viewer(
    profile: Profile, viewer: str, destination: Destination, runs: Sequence[int] | None, selection: Selection
) -> list[str]:
    """Write the capture, and return notes on what was written."""
    _log.debug("Converting %s for %s", profile.capture.name, viewer)
    destination = replace(destination, inputs=profile.capture.files.blobs())
    if viewer == "perfetto":
        return _write_perfetto(profile, destination, runs, selection)
    notes = []
    if runs:
        notes.append(f"{_runs_option()} has no effect on {viewer}, whose graph has the times of all runs.")
    if viewer == "dot":
        destination.write(graphviz.dot_text(nodes_by_method(profile, selection)))
    else:
        notes.append(_write_model_explorer(profile, destination, selection))
    return notes


def _write_perfetto(
    profile: Profile, destination: Destination, runs: Sequence[int] | None, selection: Selection
) -> list[str]:
    trace = perfetto.chrome_trace(profile, runs, selection)
    destination.write(trace.text)
    if runs and selection != ALL_RUNS:
        return [f"{option('phase')} and {option('select')} have no effect when {_runs_option()} names the runs."]
    if trace.runs_written == trace.runs_wanted:
        return []
    counts = f"{trace.runs_written} of {trace.runs_wanted}"
    return [f"Only the first {counts} runs are in it; choose others with {_runs_option()}."]


def _write_model_explorer(profile: Profile, destination: Destination, selection: Selection) -> str:
    """Return a note on the second file, which has each node's time."""
    if destination.is_stdout:
        destination.write(model_explorer.graph_json(nodes_by_method(profile, selection)))
        return "The second file, which colours each node by its time, is left out; write to a file to get it."
    times = replace(destination, path=Path(destination.path).with_suffix(".node_data.json"))
    nodes = nodes_by_method(profile, selection)
    destination.write(model_explorer.graph_json(nodes))
    times.write(model_explorer.times_json(nodes))
    return f"Each node's time is in {times.path}; pass it to Model Explorer with --node_data_paths."


def _runs_option() -> str:
    return for_caller(command="--run", python="`runs=`")
