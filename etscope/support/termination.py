"""Let SIGTERM clean up, as Ctrl-C does."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """SIGTERM leaves the block as an exception does, and then ends the process. A handler of the caller's stays."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    is_terminated = False

    def unwind(number: int, frame: object) -> None:
        nonlocal is_terminated
        if not is_terminated:  # `timeout` sends it twice, and the second must not cut the cleaning short.
            is_terminated = True
            raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if is_terminated:
            signal.raise_signal(signal.SIGTERM)
