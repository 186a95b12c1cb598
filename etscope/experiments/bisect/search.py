"""Narrow a fault down to one step. Each probe starts from the reference's values, so no error carries into it."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from etscope.experiments.bisect.judging import ProbeJudgement
from etscope.experiments.bisect.result import ProbeStatus

MAX_FAULTS = 5
_ALL_AT_ONCE = 3  # With this many suspects or fewer, each is run alone, in one job.
_NO_SIGNAL_DB = 6.0  # Rounding alone changes half of such a result.

Probing = Callable[[Sequence[range]], list[ProbeJudgement]]  # Judges windows in one job.


class WindowSearch:
    """A search over windows, which are ranges of steps."""

    def __init__(self, probe: Probing) -> None:
        self._probing = probe
        self.judged: dict[range, ProbeJudgement] = {}
        self.faults: list[range] = []  # The smallest windows that fail, in order.
        self.unsettled: list[int] = []
        self.unsearched: int | None = None  # The first step that was left out on reaching MAX_FAULTS.

    def run(self, window: range, judgement: ProbeJudgement) -> None:
        self.judged[window] = judgement
        self._examine(window)

    def _probe(self, *windows: range) -> ProbeJudgement:
        """Probe the windows that are new, in one job, and return the first window's judgement."""
        new = [window for window in dict.fromkeys(windows) if window and window not in self.judged]
        if new:
            self.judged |= zip(new, self._probing(new), strict=True)
        return self.judged[windows[0]]

    def _examine(self, window: range) -> None:
        while window:
            if len(self.faults) >= MAX_FAULTS:
                self.unsearched = window.start if self.unsearched is None else self.unsearched
                return
            judgement = self._probe(window)
            if judgement.is_bad:
                window = range(self._narrow(window), window.stop)
                continue
            if judgement.status is ProbeStatus.UNCERTAIN:
                self._split(window, judgement)
            return

    def _split(self, window: range, judgement: ProbeJudgement) -> None:
        """Examine each half of an uncertain window, since rounding can explain less there."""
        if len(window) == 1:
            if judgement.rounding_db is None or judgement.rounding_db < _NO_SIGNAL_DB:
                self.unsettled.append(window.start)
            return
        halves = window[: len(window) // 2], window[len(window) // 2 :]
        self._probe(*halves)
        for half in halves:
            self._examine(half)

    def _narrow(self, window: range) -> int:
        """Find the first fault of a window that fails, and return the step to go on from."""
        failing = suspects = window
        earlier_faults = len(self.faults)
        while len(suspects) > _ALL_AT_ONCE:
            first, second = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
            if self._probe(first).is_bad:
                failing = suspects = first
                continue
            self._examine(first)
            if len(self.faults) > earlier_faults:
                return first.stop
            suspects = second
        alone = [range(step, step + 1) for step in suspects]
        self._probe(*alone, range(suspects.stop, window.stop))
        if bad := [single for single in alone if self.judged[single].is_bad]:
            self.faults += bad
            return suspects.stop
        self.faults.append(self._shrunk(failing))
        return self.faults[-1].stop

    def _shrunk(self, window: range) -> range:
        """Cut from each end while the fault stays. This finds one that no step shows alone, as in a fused kernel."""
        stops = range(window.start + 1, window.stop)
        stop = stops.start + bisect_left(stops, True, key=lambda end: self._fails(window.start, end))
        starts = range(window.start + 1, stop)
        return range(window.start + bisect_left(starts, True, key=lambda start: not self._fails(start, stop)), stop)

    def _fails(self, start: int, stop: int) -> bool:
        return self._probe(range(start, stop)).is_bad
