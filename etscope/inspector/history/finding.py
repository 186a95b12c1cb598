"""The captures and baselines in a tree of folders."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from etscope.capture.finding import is_capture, list_folder, natural_order
from etscope.files.atomic import PathLike
from etscope.files.blob import open_blob
from etscope.inspector.regression.baseline import names_the_format


def results_in(place: PathLike) -> list[Path]:
    """`place` is a capture or a baseline, a folder with them at any depth, or a pattern for either."""
    is_pattern = not os.path.exists(place)
    matches = glob.glob(os.fspath(place), recursive=True) if is_pattern else [os.fspath(place)]
    paths = [path for match in sorted(matches, key=natural_order) for path in _within(Path(match), set())]
    # A place with no results is returned as it is, so that opening it gives the error.
    return list(dict.fromkeys(paths)) or [Path(place)]


def is_saved_baseline(path: PathLike) -> bool:
    return Path(path).suffix == ".json" and os.path.isfile(path) and names_the_format(open_blob(path))


def _within(path: Path, seen: set[Path]) -> Iterator[Path]:
    if not path.is_dir() or is_capture(path):
        yield path
        return
    seen.add(path.resolve())  # A link such as `latest` leads to a folder a second time.
    for inner in sorted(list_folder(path), key=Path.is_symlink):
        if inner.resolve() not in seen and (inner.is_dir() or is_capture(inner) or is_saved_baseline(inner)):
            seen.add(inner.resolve())
            yield from _within(inner, seen)
