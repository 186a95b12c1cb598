"""Put the data, the styles and the scripts into one page."""

import base64
import hashlib
import json
from importlib.resources import files
from pathlib import PurePath
from typing import Any

import jinja2

from etscope import __version__
from etscope.files import atomic
from etscope.inspector.inspector import Inspector, profile_of
from etscope.support.frames import strict
from etscope.visualization.report.data import report_data
from etscope.visualization.text import printable

_SCRIPTS = ("core", "summary", "table", "spans", "graph", "memory", "numerics", "details", "page")


def write_report(
    inspector: Inspector, path: atomic.PathLike, *, baseline: Any = None, warmup: int = 0, values: bool = False
) -> None:
    """`baseline` is any side of `diff`.

    `values` adds a sample of one tensor; otherwise the page has no tensor values.
    """
    assets = files(__package__) / "assets"
    script = '"use strict";\n' + "\n".join((assets / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    # With no `<` in it, the data cannot end its element or open another.
    data = json.dumps(
        strict(report_data(profile_of(inspector), baseline, warmup, values)), separators=(",", ":"), allow_nan=False
    ).replace("<", "\\u003c")
    template = jinja2.Environment(autoescape=True).from_string((assets / "page.html").read_text("utf-8"))
    page = template.render(
        title=printable(PurePath(profile_of(inspector).capture.name).name or "capture"),
        version=__version__,
        style=(assets / "page.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=data,
    )
    atomic.write(path, page)
