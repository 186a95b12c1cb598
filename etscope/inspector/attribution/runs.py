"""Split a trace into runs and loads, and find the few distinct sequences of events that the runs follow."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from pandas import factorize

from etscope.errors import FormatError
from etscope.etdump import trace as names
from etscope.etdump.trace import Origin, Trace, rows_of
from etscope.files.kinds import NO_EVENTS_REMEDY

WRAP = 1 << 32


class Role(IntEnum):
    SPAN = 0  # Logged by the application or by a kernel; part of no sum.
    WHOLE = 1
    CALL = 2  # Wraps one instruction.
    NATIVE = 3
    KERNEL = 4
    LOAD = 5


@dataclass(frozen=True)
class Key:
    """What events have in common when they are the same work in different runs."""

    instruction: int
    name: str
    role: Role


class Runs:
    """Arrays over the completed runs, and over the trace's profile events (`event_*`)."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.notes = trace, list[str]()
        profile = trace.profile
        if not len(profile.name):
            raise FormatError(
                trace.name, "this trace has no timing events, so the runtime was not tracing", NO_EVENTS_REMEDY
            )
        packed = profile.instruction.astype(np.int64) << 32
        packed |= (profile.name + 1) << 1 | (profile.origin != Origin.RUNTIME)
        event_key, distinct = factorize(packed, size_hint=1024)
        self.event_key = event_key.astype(np.int32)
        self.keys = [_key(trace, value) for value in distinct.tolist()]
        self.event_role = np.array([key.role for key in self.keys], np.int8).take(event_key)
        self.event_duration = profile.end - profile.start
        self.wraps = False
        damaged = self._unwrap()

        wholes = np.flatnonzero(self.event_role == Role.WHOLE)
        last_in_block = np.append(np.diff(profile.block[wholes]) != 0, True)[: len(wholes)]
        self.whole = wholes[last_in_block & ~np.isin(profile.block[wholes], damaged)]
        self.block = profile.block[self.whole]
        if not len(self.whole):
            cause = "this trace has no completed run" + (" with sound times" if len(damaged) else "")
            raise FormatError(trace.name, cause, NO_EVENTS_REMEDY)
        run_of_block = np.full(len(trace.blocks.name), -1, np.int32)
        run_of_block[self.block] = np.arange(len(self.block))
        self.event_run = run_of_block.take(profile.block)
        self._note_unfinished(len(damaged))
        self.has_tensors = np.isin(self.block, trace.debug.block[trace.is_tensor() & ~trace.debug.is_output])
        self.pattern, self.examples = self._patterns()

    def __len__(self) -> int:
        return len(self.block)

    def events(self, run: int) -> range:
        return rows_of(self.trace.profile.block, self.block[run])

    def values(self, run: int) -> range:
        return rows_of(self.trace.debug.block, self.block[run])

    def first_events(self, run: int) -> dict[int, int]:
        """Each key in the run, in order, with the first event that has it."""
        events = self.events(run)
        keys, first = np.unique(self.event_key[events.start : events.stop], return_index=True)
        order = np.argsort(first)
        return dict(zip(keys[order].tolist(), (first[order] + events.start).tolist(), strict=True))

    def _unwrap(self) -> np.ndarray:
        """Mend durations across a 32-bit counter's wrap. Returns the blocks whose times make no sense."""
        profile, duration = self.trace.profile, self.event_duration
        backwards = np.flatnonzero(duration < 0)
        narrow = (profile.start[backwards] < WRAP) & (profile.end[backwards] >= 0)
        duration[backwards[narrow]] += WRAP
        self.wraps = bool(narrow.any())
        if self.wraps:
            self.notes.append(
                f"The clock is 32 bits wide and wrapped during {narrow.sum()} events; their times are corrected."
            )
        broken = backwards[~narrow]
        return np.unique(profile.block[broken])

    def _note_unfinished(self, damaged: int) -> None:
        if damaged:
            self.notes.append(f"{damaged} runs or loads have an event that ends before it starts, and are left out.")
        stray = self.trace.profile.block[(self.event_run < 0) & (self.event_role == Role.CALL)]
        if (unfinished := len(np.unique(stray)) - damaged) > 0:
            self.notes.append(
                f"{unfinished} runs never finished (they failed, or were stepped through) and are left out."
            )

    def _patterns(self) -> tuple[np.ndarray, list[int]]:
        """Number the runs by their events and output shapes; return the numbers and the first run with each."""
        trace, random = self.trace, np.random.default_rng(0)
        of_key = random.integers(0, 1 << 63, len(self.keys), dtype=np.uint64)
        starts = np.searchsorted(trace.profile.block, self.block)
        ends = np.searchsorted(trace.profile.block, self.block, side="right")
        hashes = np.append(of_key.take(self.event_key), np.uint64(0))
        digest = np.add.reduceat(hashes, np.stack([starts, ends], axis=1).ravel())[::2]
        outputs = np.flatnonzero(trace.debug.is_output)
        of_block = np.zeros(len(trace.blocks.name), np.uint64)
        of_shape = random.integers(0, 1 << 63, len(trace.shapes) + 1, dtype=np.uint64)
        np.add.at(of_block, trace.debug.block[outputs], of_shape[trace.debug.sizes[outputs]])
        pattern, _ = factorize(digest + of_block[self.block])
        return pattern, np.unique(pattern, return_index=True)[1].tolist()


def _key(trace: Trace, packed: int) -> Key:
    name = trace.text((packed & (WRAP - 1)) // 2 - 1)
    if packed & 1:
        role = Role.KERNEL
    elif name in names.INSTRUCTION_CALLS:
        role = Role.CALL
    elif name.startswith(names.NATIVE_PREFIX):
        role = Role.NATIVE
    elif name == names.WHOLE_RUN:
        role = Role.WHOLE
    else:
        role = Role.LOAD if name in (names.LOAD_METHOD, names.INIT_METHOD) else Role.SPAN
    return Key(packed >> 32, name, role)
