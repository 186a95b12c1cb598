"""The entry point of `etscope.history`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from etscope.capture.contents import manifest_in
from etscope.errors import EtscopeError, FormatError
from etscope.files.atomic import PathLike
from etscope.inspector.history.building import history_of
from etscope.inspector.history.finding import results_in
from etscope.inspector.history.points import Point, points_of
from etscope.inspector.history.result import History
from etscope.inspector.regression.sides import open_side
from etscope.support import progress


def history(folder: PathLike, *, layers: bool = False) -> pd.DataFrame:
    """A row for each commit, device, method and measure. `attrs["steps"]` has the commits at which one moved.

    Args:
        folder: It holds captures, baselines or the folders that `compare` keeps, at any depth. Or a pattern.
        layers: Also a row for each layer.
    """
    return read_history(folder, layers=layers).to_frame()


def read_history(folder: PathLike, *, layers: bool) -> History:
    points: list[Point] = []
    errors = []
    for paths in progress.track(list(_in_pairs(results_in(folder))), "Reading the history"):
        try:
            *fixed, sample = (open_side(path, None, {}) for path in paths)
            points += points_of(sample, fixed[0] if fixed else None)
        except EtscopeError as error:
            errors.append(error)
    if not points:
        raise errors[0] if errors else FormatError(folder, "it has only an emulator's times", "Time a real CPU.")
    return history_of(points, with_layers=layers, notes=[f"Left out: {error}" for error in errors])


def _in_pairs(paths: Iterable[Path]) -> Iterator[list[Path]]:
    """Yield each path alone, but the two captures of one `compare` together, with the base first."""
    groups: dict[object, list[Path]] = defaultdict(list)
    for path in paths:
        manifest = manifest_in(path) if path.is_dir() else None
        groups[(path.parent, manifest.pairing) if manifest and manifest.pairing else path].append(path)
    for group in groups.values():
        yield sorted(group, key=lambda path: path.name != "base")
