"""Progress on a terminal, for work that turns out to be slow. Nothing is ever printed into a pipe."""

import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

_Item = TypeVar("_Item")
_DELAY_SECONDS = 1.0
_shown: list["Progress"] = []  # A terminal has room for one live display, which nested tasks share.


def track(items: Collection[_Item], description: str) -> Iterator[_Item]:
    with _task(description, len(items)) as task:
        for item in items:
            yield item
            if task:
                task[0].advance(task[1])  # type: ignore[arg-type]


@contextmanager
def working(description: str) -> Iterator[None]:
    with _task(description, None):
        yield


def finish() -> None:
    """Clear the display, before results are printed."""
    for display in _shown:
        display.disable = True
        display.live.stop()


@contextmanager
def _task(description: str, total: int | None) -> Iterator["tuple[Progress, int] | None"]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield None
        return
    timer = None
    if not _shown:
        _shown.append(_display())
        timer = threading.Timer(_DELAY_SECONDS, _shown[0].start)
        timer.daemon = True
        timer.start()
    display = _shown[0]
    task = display.add_task(description, total=total)
    try:
        yield display, task
    finally:
        display.remove_task(task)
        if timer:
            timer.cancel()
            timer.join()
            _shown.pop().live.stop()


def _display() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    return Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4, redirect_stdout=False)
