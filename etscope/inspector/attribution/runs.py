"""Split a trace into runs and loads, and find the few distinct sequences of events that the runs follow."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from etscope.errors import FormatError
from etscope.etdump import trace as names
from etscope.etdump.trace import EventOrigin, Trace, rows_of
from etscope.files.kinds import NO_EVENTS_REMEDY
from etscope.support.distinct import factorize, random_words
from etscope.support.wording import counted

WRAP = 1 << 32  # Some boards count in 32 bits.
# What the platform layers that have no clock always say: the minimal one, and that of a core with no cycle counter.
_PLACEHOLDER_TIMES = (11223344, 0)
_EXPECTED_KEYS = 1024  # Without a hint, pandas sizes its hash table by the number of events.
_LOW_HALF = (1 << 32) - 1


class EventRole(IntEnum):
    """What an event times. From WHOLE to KERNEL, outer events come first."""

    SPAN = 0  # Logged by the application or by a kernel; part of no sum.
    WHOLE = 1  # One run.
    CALL = 2  # Wraps one instruction.
    NATIVE = 3  # An operator's own work, inside its call.
    KERNEL = 4  # Logged by a delegate.
    LOAD = 5


@dataclass(frozen=True)
class Key:
    """What events have in common when they are the same work in different runs."""

    instruction: int
    name: str
    role: EventRole


class Runs:
    """Arrays over the completed runs, and over the trace's profile events (`event_*`).

    Attributes:
        keys: The distinct events, in order of first appearance. `event_key` holds places in this list.
        event_run: Each event's run, or -1 outside the completed runs.
        wraps: Whether a 32-bit clock wrapped; `event_duration` is corrected for it.
        host_clock_wraps: Whether that was the runtime's own clock, as opposed to a delegate's.
        whole: Each run's `Method::execute` event.
        block: Each run's block in the trace.
        stood_still: Whether the clock failed to advance during each run.
        has_tensors: Whether each run captured more than its results.
        pattern: A number for each run, equal for runs with the same events and the same shapes of results.
        examples: The first run with each pattern.
    """

    def __init__(self, trace: Trace) -> None:
        profile = trace.profile
        if not len(profile.name):
            cause = "this trace has no timing events, so the runtime was not tracing"
            raise FormatError(trace.name, cause, NO_EVENTS_REMEDY)
        self.trace = trace
        self.keys, self.event_key = _number_keys(trace)
        self.event_role = np.array([key.role for key in self.keys], np.int8).take(self.event_key)

        self.event_duration = profile.end - profile.start
        backwards = np.flatnonzero(self.event_duration < 0)
        wrapped = (profile.start[backwards] < WRAP) & (profile.end[backwards] >= 0)
        self.event_duration[backwards[wrapped]] += WRAP
        self.wraps = bool(wrapped.any())
        self.host_clock_wraps = bool((self.event_role[backwards[wrapped]] != EventRole.KERNEL).any())
        damaged_blocks = np.unique(profile.block[backwards[~wrapped]])

        self.whole = self._completed_runs(damaged_blocks)
        self.block = profile.block[self.whole]
        run_of_block = np.full(len(trace.blocks.name), -1, np.int32)
        run_of_block[self.block] = np.arange(len(self.block))
        self.event_run = run_of_block.take(profile.block)

        self.stood_still = self._stood_still()
        self.has_tensors = np.isin(self.block, trace.debug.block[trace.is_tensor() & ~trace.debug.is_output])
        self.pattern, _ = factorize(self._digests())
        self.examples: list[int] = np.unique(self.pattern, return_index=True)[1].tolist()
        self.notes = self._notes(wrapped=int(wrapped.sum()), damaged_blocks=damaged_blocks)

    def __len__(self) -> int:
        return len(self.block)

    @property
    def times_instructions(self) -> bool:
        """False if the runtime was told to time only whole methods."""
        return any(key.role is EventRole.CALL for key in self.keys)

    def without_instructions(self) -> np.ndarray:
        """Mask the runs that logged no instructions, although the runtime was timing them."""
        if not self.times_instructions:
            return np.zeros(len(self), bool)
        is_empty = [
            all(
                self.keys[key].role in (EventRole.WHOLE, EventRole.SPAN, EventRole.LOAD)
                for key in self.first_events(run)
            )
            for run in self.examples
        ]
        return np.array(is_empty)[self.pattern]

    def events(self, run: int) -> range:
        """Return the run's rows in `trace.profile`."""
        return rows_of(self.trace.profile.block, self.block[run])

    def values(self, run: int) -> range:
        """Return the run's rows in `trace.debug`."""
        return rows_of(self.trace.debug.block, self.block[run])

    def first_events(self, run: int) -> dict[int, int]:
        """Map each key in the run, in order, to the first event that has it."""
        events = self.events(run)
        keys, first = np.unique(self.event_key[events.start : events.stop], return_index=True)
        order = np.argsort(first)
        return dict(zip(keys[order].tolist(), (first[order] + events.start).tolist(), strict=True))

    def _completed_runs(self, damaged_blocks: np.ndarray) -> np.ndarray:
        """Find the last `Method::execute` of each block whose times make sense."""
        wholes = np.flatnonzero(self.event_role == EventRole.WHOLE)
        blocks = self.trace.profile.block[wholes]
        is_last_in_block = np.diff(blocks, append=-1) != 0
        completed = wholes[is_last_in_block & ~np.isin(blocks, damaged_blocks)]
        if not len(completed):
            cause = "this trace has no completed run"
            if len(damaged_blocks):
                cause += " with sound times"
            raise FormatError(self.trace.name, cause, NO_EVENTS_REMEDY)
        return completed

    def _stood_still(self) -> np.ndarray:
        """A run with no instructions, such as a constant method's, can fit within one step of a sound clock."""
        is_instant = self.event_duration[self.whole] == 0
        if is_instant.all() or not is_instant.any():
            return is_instant
        did_work = np.isin(self.block, self.trace.profile.block[self.event_role == EventRole.CALL])
        return is_instant & (did_work | np.isin(self.trace.profile.end[self.whole], _PLACEHOLDER_TIMES))

    def _digests(self) -> np.ndarray:
        """Hash each run as the sum of a random number for each event's key and for each result's shape."""
        trace = self.trace
        hashes = random_words(len(self.keys) + len(trace.shapes) + 1)  # The last is a scalar's shape.
        hash_of_key, hash_of_shape = np.split(hashes, [len(self.keys)])

        starts = np.searchsorted(trace.profile.block, self.block)
        ends = np.searchsorted(trace.profile.block, self.block, side="right")
        bounds = np.stack([starts, ends], axis=1).ravel()
        hash_of_event = hash_of_key.take(np.append(self.event_key, 0))  # So that the last end is an index.
        of_events = np.add.reduceat(hash_of_event, bounds)[::2]  # Every other sum is of the gap between two runs.

        results = np.flatnonzero(trace.debug.is_output)
        of_results = np.zeros(len(trace.blocks.name), np.uint64)
        np.add.at(of_results, trace.debug.block[results], hash_of_shape[trace.debug.sizes[results]])
        return of_events + of_results[self.block]

    def _notes(self, *, wrapped: int, damaged_blocks: np.ndarray) -> list[str]:
        notes = []
        if wrapped:
            notes.append(f"The 32-bit clock wrapped during {counted(wrapped, 'event')}; the times are corrected.")
        if damaged := len(damaged_blocks):
            notes.append(f"Runs or loads with an event that ends before it starts are left out ({damaged}).")
        blocks_left_out = self.trace.profile.block[(self.event_run < 0) & (self.event_role == EventRole.CALL)]
        if unfinished := len(np.setdiff1d(blocks_left_out, damaged_blocks)):
            notes.append(f"Left out: {counted(unfinished, 'run')} that never finished (failed, or stepped through).")
        return notes


def _number_keys(trace: Trace) -> tuple[list[Key], np.ndarray]:
    """Return the distinct keys, and each event's place among them."""
    profile = trace.profile
    # One integer an event: its instruction in the high half, then its name's code plus one, then a bit for delegates.
    packed = np.left_shift(profile.instruction, 32, dtype=np.int64)
    packed |= (profile.name + 1) << 1 | (profile.origin != EventOrigin.RUNTIME)
    event_key, distinct = factorize(packed, size_hint=_EXPECTED_KEYS)
    keys = []
    for value in distinct.tolist():
        name = trace.text(((value & _LOW_HALF) >> 1) - 1)
        role = EventRole.KERNEL if value & 1 else _role_of_runtime_event(name)
        keys.append(Key(instruction=value >> 32, name=name, role=role))
    return keys, event_key.astype(np.int32)


def _role_of_runtime_event(name: str) -> EventRole:
    if name in names.INSTRUCTION_CALLS:
        return EventRole.CALL
    if names.is_kernel_name(name):
        return EventRole.NATIVE
    if name == names.WHOLE_RUN:
        return EventRole.WHOLE
    if name in (names.LOAD_METHOD, names.INIT_METHOD):
        return EventRole.LOAD
    return EventRole.SPAN
