"""Record what the reference runtime does, as an ETDump."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from etscope.errors import UsageError
from etscope.etdump.writer import encode_trace
from etscope.files.atomic import Content, PathLike, Writer
from etscope.files.destination import Destination, write_together
from etscope.runtime.recorder import Recorder
from etscope.runtime.trace_building import build_trace
from etscope.support.caller import option

TENSOR_MODES = ("off", "outputs", "all")

_log = logging.getLogger(__name__)


class Tracer:
    """Pass one to `load_method`, run, then `save`. Methods may share one, but not from several threads at once.

    Args:
        tensors: Which values to capture: "off", the method's "outputs", or "all" that operators and delegates make.
            It may be changed between runs.
        tensor_filter: Narrows "all". It is given an instruction's number and the name of its operator, its backend or
            an event inside that, and says whether to keep the tensors.
        clock: Returns the time in nanoseconds.
        allocations: Whether to log the memory that each load takes. It is off by default because ExecuTorch's
            Inspector cannot open a trace with allocation events.
    """

    def __init__(
        self,
        *,
        tensors: str = "off",
        tensor_filter: Callable[[int, str], bool] | None = None,
        clock: Callable[[], int] = time.perf_counter_ns,
        allocations: bool = False,
    ) -> None:
        self._recorder = Recorder(
            clock=clock, tensors=_checked_mode(tensors), tensor_filter=tensor_filter, logs_allocations=allocations
        )

    @property
    def tensors(self) -> str:
        return self._recorder.tensors

    @tensors.setter
    def tensors(self, mode: str) -> None:
        self._recorder.tensors = _checked_mode(mode)

    @property
    def clock(self) -> Callable[[], int]:
        return self._recorder.clock

    @clock.setter
    def clock(self, clock: Callable[[], int]) -> None:
        self._recorder.clock = clock

    @contextmanager
    def span(self, name: str) -> Iterator[None]:
        """Time a stretch of the application's own code, inside or around runs.

        Args:
            name: What to call it in the trace.
        """
        start = self.clock()
        try:
            yield
        finally:
            self._recorder.log_span(name, start, self.clock())

    def save(self, path: PathLike, debug_buffer: PathLike | None = None, *, force: bool = False) -> None:
        """Write all that was recorded so far. The tracer can go on recording afterwards.

        Args:
            path: Where to write the ETDump.
            debug_buffer: Where to write the captured tensors, if there are any: by default `debug.bin` beside `path`.
            force: Also replace a file that etscope did not write, or that has changed since.
        """
        _log.debug("Writing a trace of %d blocks to %s", len(self._recorder.blocks), path)
        data = encode_trace(build_trace(str(path), self._recorder.blocks))
        contents: dict[Destination, Content | Writer] = {Destination(path, "a trace", force=force): data}
        if self._recorder.debug_buffer.has_tensors:
            tensors = Destination(debug_buffer or Path(path).with_name("debug.bin"), "a debug buffer", force=force)
            contents[tensors] = self._recorder.debug_buffer.write
        write_together(contents)


def recorder_of(tracer: Tracer | None) -> Recorder | None:
    """Give the runtime itself access to a tracer's recorder."""
    return None if tracer is None else tracer._recorder  # noqa: SLF001


def _checked_mode(mode: str) -> str:
    if mode not in TENSOR_MODES:
        remedy = f"Choose one of {', '.join(TENSOR_MODES)}."
        raise UsageError(option("tensors"), f"{mode!r} is not a capture mode", remedy)
    return mode
