"""Progress on a terminal or in a notebook, for work that turns out to be slow. Nothing is ever printed into a pipe."""

import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from html import escape
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

_Item = TypeVar("_Item")
_DELAY_SECONDS = 1.0  # Work that ends sooner would only make the display flicker.
_shown: list["Progress"] = []  # At most one: a terminal has room for one live display, which nested tasks share.
_REDRAW_SECONDS = 0.25
_cell_output: list[Any] = []  # At most one, likewise.
_cell_lines: dict[object, str] = {}  # For each task that is under way.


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
    if _in_notebook():
        with _notebook_task(description, total) as advance:
            yield advance
        return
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


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    return hasattr(shell, "kernel") and threading.current_thread() is threading.main_thread()


@contextmanager
def _notebook_task(description: str, total: int | None) -> Iterator[Callable[[], None]]:
    """Draw plain HTML, since rich's live display needs widgets in a notebook."""
    from IPython.display import display

    task, done, drawn_at = object(), 0, time.monotonic()

    def draw() -> None:
        _cell_output[0].update({"text/html": "".join(_cell_lines.values()), "text/plain": ""}, raw=True)

    def advance() -> None:
        nonlocal done, drawn_at
        done += 1
        if time.monotonic() - drawn_at > _REDRAW_SECONDS:
            _cell_lines[task] = f'<div><progress value="{done}" max="{total}"></progress> {escape(description)}</div>'
            drawn_at = time.monotonic()
            draw()

    if not _cell_lines:
        _cell_output[:] = [display({"text/plain": ""}, raw=True, display_id=True)]
    _cell_lines[task] = f"<div><progress></progress> {escape(description)}</div>"
    draw()
    try:
        yield advance
    finally:
        del _cell_lines[task]
        draw()
