"""Put the data, the styles and the scripts into one page."""

import base64
import hashlib
import json
import logging
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path, PurePath
from typing import Any

import jinja2

from etscope import __version__
from etscope.files.atomic import PathLike
from etscope.files.destination import Destination
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.comparing import compare_with_baseline
from etscope.inspector.inspector import Inspector, profile_of
from etscope.support.frames import strict
from etscope.visualization.report.data import report_data
from etscope.visualization.text import printable

# In the order in which they run.
_SCRIPTS = "core selection summary table spans graph_layout graph memory numerics comparison details page".split()
_LAYOUT_CREDIT = "// The layout is by dagre (MIT, (c) Chris Pettitt), as Netron keeps it (MIT, (c) Lutz Roeder).\n"
_log = logging.getLogger(__name__)


def write_report(
    inspector: Inspector,
    path: PathLike,
    *,
    baseline: Any = None,
    phase: str | None = None,
    select: str | None = None,
    warmup: int = 0,
    values: bool = False,
    force: bool = False,
) -> None:
    """Write one HTML file that needs no network.

    Args:
        inspector: The capture.
        path: The .html file to write, or "-" for standard output.
        baseline: Any side of `etscope.diff`, to compare with. Its files are read with the `ticks`, `clock_hz`,
            `run_methods`, `phases`, `salvage` and `extensions` of `inspector`, except where it remembers its own.
        phase: Only this phase, such as "decode".
        select: Only these runs, by number, such as "1:50".
        warmup: Drop the first runs of each method and phase in each process, on both sides.
        values: Add a sample of one tensor; otherwise the page has no tensor values.
        force: Also replace a file that etscope did not write, or that has changed since.
    """
    profile = profile_of(inspector)
    destination = report_destination(path, force=force, inputs=[profile.capture.files.blobs(), baseline])
    selection = Selection(phase=phase, select=select, warmup=warmup)
    comparison = None
    if baseline is not None:
        comparison = compare_with_baseline(profile, baseline, selection)
    data = report_data(profile, selection, comparison=comparison, values=values)
    destination.write(report_page(profile, data))


def report_destination(path: PathLike, *, force: bool, inputs: object = ()) -> Destination:
    return Destination(path, "a report", suffixes=[".html", ".htm"], force=force, inputs=inputs)


def report_page(profile: Profile, data: dict[str, Any]) -> str:
    _log.debug("Making the report of %s, with %s", profile.capture.name, ", ".join(data))
    script = "\n".join([_layout_library() if "graph" in data else "", *(_asset(f"{name}.js") for name in _SCRIPTS)])
    template = jinja2.Environment(autoescape=True).from_string(_asset("page.html"))
    return template.render(
        title=printable(PurePath(profile.capture.name).name or "capture"),
        leads=profile.leads,
        version=__version__,
        style=_asset("page.css"),
        script=script,
        script_hash=_policy_hash(script),
        data=_embeddable_json(data),
    )


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text("utf-8")


def _layout_library() -> str:
    """Found without importing netron, which would bring in its web server."""
    path = Path(str(distribution("netron").locate_file("netron/dagre.js")))
    return _LAYOUT_CREDIT + path.read_text("utf-8")


def _policy_hash(script: str) -> str:
    """The page's content security policy lets only the script with this hash run."""
    digest = hashlib.sha256(script.encode()).digest()
    return base64.b64encode(digest).decode()


def _embeddable_json(data: dict[str, Any]) -> str:
    """With no `<` in it, the data cannot end its element or open another."""
    text = json.dumps(strict(data), separators=(",", ":"), allow_nan=False)
    return text.replace("<", "\\u003c")
