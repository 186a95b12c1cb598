"""Progress on a terminal, for work that turns out to be slow. Nothing is ever printed into a pipe."""

import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

_Item = TypeVar("_Item")
_DELAY_SECONDS = 1.0  # Work that ends sooner would only make the display flicker.
_shown: list["Progress"] = []  # At most one: a terminal has room for one live display, which nested tasks share.


def track(items: Collection[_Item], description: str) -> Iterator[_Item]:
    with _task(description, total=len(items)) as advance:
        for item in items:
            yield item
            advance()


@contextmanager
def working(description: str) -> Iterator[None]:
    with _task(description, total=None):
        yield


@contextmanager
def paused() -> Iterator[None]:
    """Leave the terminal to another program, which may ask for a password."""
    active = [display for display in _shown if not display.disable]
    finish()
    try:
        yield
    finally:
        for display in active:
            display.disable = False
            display.start()


def finish() -> None:
    """Clear the display, before results are printed."""
    for display in _shown:
        display.disable = True
        display.live.stop()


@contextmanager
def _task(description: str, total: int | None) -> Iterator[Callable[[], None]]:
    """Yield a function that counts one more item as done."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda: None
        return
    with _shared_display() as display:
        task = display.add_task(description, total=total)
        try:
            yield lambda: display.advance(task)
        finally:
            display.remove_task(task)


@contextmanager
def _shared_display() -> Iterator["Progress"]:
    """The outermost task makes the display, shows it after a delay, and clears it."""
    if _shown:
        yield _shown[0]
        return
    display = _display()
    _shown.append(display)
    timer = threading.Timer(_DELAY_SECONDS, display.start)
    timer.daemon = True
    timer.start()
    try:
        yield display
    finally:
        timer.cancel()
        timer.join()
        _shown.clear()
        display.live.stop()


def _display() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    return Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4, redirect_stdout=False)
