"""Refuse a file that a view cannot be written to, before the work of making the view."""

from collections.abc import Collection
from pathlib import Path

from etscope.capture.opening import Capture
from etscope.capture.outputs import is_stdout, require_replaceable, require_suffix
from etscope.capture.ownership import is_among
from etscope.errors import UsageError
from etscope.files.atomic import PathLike


def require_destination(path: PathLike, suffixes: Collection[str], what: str) -> None:
    if is_stdout(path):
        return
    if Path(path).is_dir():
        raise UsageError(path, "this is a folder", "Name a file.")
    require_replaceable(path)
    require_suffix(path, suffixes, what)


def require_not_an_input(path: PathLike, capture: Capture) -> None:
    """A file that was named, such as a debug buffer, may look like no part of a capture."""
    if not is_stdout(path) and is_among(Path(path), capture.files.besides_traces()):
        raise UsageError(path, "this is an input, and the output would replace it", "Name another file.")
