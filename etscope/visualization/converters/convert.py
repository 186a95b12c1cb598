"""Write a capture for another viewer: Perfetto, Model Explorer or Graphviz."""

import logging
from collections.abc import Sequence
from pathlib import Path

from etscope.capture.outputs import is_stdout, write_output
from etscope.errors import UsageError
from etscope.files.atomic import PathLike
from etscope.inspector.attribution.profile import ALL_RUNS, Profile, Selection
from etscope.inspector.inspector import Inspector, profile_of
from etscope.support.caller import for_caller, option
from etscope.visualization.converters import graphviz, model_explorer, perfetto
from etscope.visualization.converters.nodes import nodes_by_method
from etscope.visualization.destination import require_destination, require_not_an_input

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
) -> list[str]:
    """Write the capture in another viewer's format, and return notes on what was written.

    Args:
        inspector: The capture.
        to: "perfetto" for the runs' events; "model-explorer" or "dot" for the graph.
        path: The file to write, or "-" for standard output. Model Explorer gets a second file beside it.
        runs: For Perfetto, the numbers of the runs; by default all, up to a limit on the events.
        phase: Only this phase's runs.
        select: Only these runs, by number, such as "1:50".
    """
    require_viewer_path(to, path)
    return write_for_viewer(profile_of(inspector), to, path, runs, Selection(phase=phase, select=select))


def require_viewer_path(viewer: str, path: PathLike) -> None:
    if viewer not in _SUFFIXES:
        raise UsageError(option("to"), f"{viewer} is not a format", f"Choose one of {', '.join(_SUFFIXES)}.")
    require_destination(path, _SUFFIXES[viewer], f"a file for {viewer}")


def write_for_viewer(
    profile: Profile, viewer: str, path: PathLike, runs: Sequence[int] | None, selection: Selection
) -> list[str]:
    """Returns notes. `require_viewer_path` comes first."""
    _log.debug("Converting %s for %s", profile.capture.name, viewer)
    require_not_an_input(path, profile.capture)
    if viewer == "perfetto":
        return _write_perfetto(profile, path, runs, selection)
    notes = []
    if runs:
        notes.append(f"{_runs_option()} has no effect on {viewer}, whose graph has the times of all runs.")
    if viewer == "dot":
        write_output(path, graphviz.dot_text(nodes_by_method(profile, selection)))
    else:
        notes.append(_write_model_explorer(profile, path, selection))
    return notes


def _write_perfetto(profile: Profile, path: PathLike, runs: Sequence[int] | None, selection: Selection) -> list[str]:
    trace = perfetto.chrome_trace(profile, runs, selection)
    write_output(path, trace.text)
    if runs and selection != ALL_RUNS:
        return [f"{option('phase')} and {option('select')} have no effect when {_runs_option()} names the runs."]
    if trace.runs_written == trace.runs_wanted:
        return []
    counts = f"{trace.runs_written} of {trace.runs_wanted}"
    return [f"Only the first {counts} runs are in it; choose others with {_runs_option()}."]


def _write_model_explorer(profile: Profile, path: PathLike, selection: Selection) -> str:
    """Returns a note on the second file, which has each node's time."""
    if is_stdout(path):
        write_output(path, model_explorer.graph_json(nodes_by_method(profile, selection)))
        return "The second file, which colours each node by its time, is left out; write to a file to get it."
    times_path = Path(path).with_suffix(".node_data.json")
    require_not_an_input(times_path, profile.capture)
    require_destination(times_path, _SUFFIXES["model-explorer"], "the nodes' times")
    nodes = nodes_by_method(profile, selection)
    write_output(path, model_explorer.graph_json(nodes))
    write_output(times_path, model_explorer.times_json(nodes))
    return f"Each node's time is in {times_path}; pass it to Model Explorer with --node_data_paths."


def _runs_option() -> str:
    return for_caller(command="--run", python="`runs=`")
