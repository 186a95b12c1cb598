"""Put the data, the styles and the scripts into one page."""

import base64
import hashlib
import json
import logging
import re
import tempfile
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from pathlib import Path, PurePath
from typing import Any

import jinja2

from etscope import __version__
from etscope.etrecord.provenance import common_ancestor, module_classes
from etscope.files.atomic import PathLike
from etscope.files.destination import Destination
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.comparing import compare_with_baseline
from etscope.inspector.inspector import Inspector, profile_of
from etscope.support.frames import strict
from etscope.support.notes import leads
from etscope.support.wording import byte_size
from etscope.visualization.report.data import report_data
from etscope.visualization.text import printable

# The scripts run in this order.
_SCRIPTS = "core selection summary table spans graph_layout graph memory numerics comparison details page".split()
_MODULE_SYNTAX = re.compile(r"^import [^;]*;\n|^export ", re.MULTILINE)  # They become one script, with one scope.
_LAYOUT_CREDIT = "// The layout is by dagre (MIT, (c) Chris Pettitt), with Lo-Dash (MIT, (c) The Dojo Foundation).\n"
_CONTAINERS = ("Sequential", "ModuleList", "ModuleDict")
_INLINE_PIXELS = 760
_log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Report:
    html: str

    def __repr__(self) -> str:
        return f"<Report of {byte_size(len(self.html))}: a notebook shows it, and its `html` is the page>"

    def _repr_html_(self) -> str:
        """Show the page in a frame of its own, where it can reach neither the notebook nor its server."""
        style = f"width:100%;height:{_INLINE_PIXELS}px;border:0"
        return f'<iframe title="Report" sandbox="allow-scripts" style="{style}" srcdoc="{escape(self.html)}"></iframe>'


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
    destination.write(report_of(profile, baseline, selection, values=values).html)


def report_of(profile: Profile, baseline: Any, selection: Selection, *, values: bool) -> Report:
    comparison = None if baseline is None else compare_with_baseline(profile, baseline, selection)
    return Report(report_page(profile, report_data(profile, selection, comparison=comparison, values=values)))


def report_destination(path: PathLike, *, force: bool, inputs: object = ()) -> Destination:
    return Destination(path, "a report", suffixes=[".html", ".htm"], force=force, inputs=inputs)


def report_page(profile: Profile, data: dict[str, Any]) -> str:
    _log.debug("Making the report of %s, with %s", profile.capture.name, ", ".join(data))
    own_script = _MODULE_SYNTAX.sub("", "\n".join(_asset(f"{name}.js") for name in _SCRIPTS))
    script = _layout_library() + own_script if "graph" in data else own_script
    template = jinja2.Environment(autoescape=True).from_string(_asset("page.html"))
    return template.render(
        title=printable(_title(profile)),
        leads=leads(profile.origin_notes),
        version=__version__,
        style=_asset("page.css"),
        script=script,
        script_hash=_policy_hash(script),
        data=_embeddable_json(data),
    )


def _title(profile: Profile) -> str:
    """Return the model's class, if the record has it, and the capture's name."""
    graphs = (model.graph for model in profile.models.values() if model.graph)
    stacks = {node.metadata.get("nn_module_stack", "") for graph in graphs for node in graph.owner}
    classes = {module: name for stack in stacks for module, name in module_classes(stack).items()}
    inner = common_ancestor(classes.keys() - {""})  # A wrapper for export says less than the model inside it.
    is_wrapped = inner is not None and len(classes) > 2 and classes.get(inner) not in (None, *_CONTAINERS)
    model = classes.get(inner if inner and is_wrapped else "")
    folder = PurePath(profile.capture.name)
    is_temporary = folder.parent == PurePath(tempfile.gettempdir()) and folder.name.startswith("etscope-")
    return " · ".join(filter(None, [model, None if is_temporary else folder.name])) or "capture"


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text("utf-8")


def _layout_library() -> str:
    from xstatic.pkg import dagre

    return f"{_LAYOUT_CREDIT}{Path(dagre.BASE_DIR, 'dagre.min.js').read_text('utf-8')};\n"


def _policy_hash(script: str) -> str:
    """The page's content security policy lets only the script with this hash run."""
    digest = hashlib.sha256(script.encode()).digest()
    return base64.b64encode(digest).decode()


def _embeddable_json(data: dict[str, Any]) -> str:
    """With no `<` in it, the data cannot end its element or open another."""
    text = json.dumps(strict(data), separators=(",", ":"), allow_nan=False)
    return text.replace("<", "\\u003c")
