"""What every target with ExecuTorch's runtime shares: it is another process, whose end becomes an error here."""

import logging
import signal
from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from etscope.errors import EtscopeError, UsageError
from etscope.extensions.backend_rules import OptionValues
from etscope.files import atomic
from etscope.files.blob import open_blob
from etscope.program.cutting import cut_points, first_instructions
from etscope.program.failures import Failure, RunError, run_error
from etscope.program.reader import read_program
from etscope.program.state import is_stateful
from etscope.program.writer import encode_program
from etscope.support.caller import hint, option
from etscope.targets.executorch.log import RUNTIME, failure_in_log, last_words
from etscope.targets.executorch.replies import Stop
from etscope.targets.job import Call, Instance, Job, Outcome, Target, Tracing
from etscope.targets.values import NextToken, leaves

KILL = 9  # Windows has no name for it.
_log = logging.getLogger(__name__)


class ProcessTarget(Target):
    runtime = "executorch"
    is_own_process = True
    traces_crashes = False  # Whether a traced instance tells at which instruction it crashed.

    @abstractmethod
    def carry_out(self, job: Job, scratch: Path) -> Outcome:
        """Do as `run` does, but raise Stop if the process does not finish."""

    def check_options(self, options: OptionValues) -> None:
        if options:
            remedy = "Leave them out" + hint(", or use {runtime=reference}.", ".")
            raise UsageError(option("backend_options"), "ExecuTorch's runtime takes no backend options here", remedy)

    def run(self, job: Job, scratch: Path) -> Outcome:
        try:
            return self.carry_out(job, scratch)
        except Stop as stop:
            for line in stop.log.splitlines():
                _log.debug("%s", line)
            command = stop.command
            if stop.error:
                raise failure_in_log(stop.log, command.instance.program.name, command.method, stop.error) from None
            raise self._crash_error(stop, job, scratch) from None

    def _crash_error(self, stop: Stop, job: Job, scratch: Path) -> RunError:
        method = stop.command.method
        instruction = stop.instruction
        if instruction is None and job.finds_crashes and stop.command.call and stop.signal not in (None, KILL):
            instruction = _CrashSearch(self, job, stop.command.call, scratch).instruction()
        ending = _ending(stop)
        if method and instruction == len(method.instructions):
            ending += " after its last instruction"
        failure = Failure(
            runtime=RUNTIME,
            method=method.name if method else None,
            instruction=instruction,
            reason="; ".join(filter(None, [ending, last_words(stop.log)])),
        )
        return run_error(stop.command.instance.program.name, method, failure, _remedy(stop))


class _CrashSearch:
    """Find the instruction at which a call crashes, by making it again."""

    def __init__(self, target: ProcessTarget, job: Job, call: Call, scratch: Path) -> None:
        self._target = target
        self._job = replace(job, description="Finding the layer that crashes")
        self._instance = call.instance
        self._scratch = scratch
        self._program = read_program(call.instance.program)
        self._method = self._program.methods[call.method]
        calls = job.by_instance()[call.instance]
        self._calls: Sequence[Call] = calls[: calls.index(call) + 1]
        inputs = (leaf for earlier in self._calls for leaf in leaves(earlier.inputs))
        self._feeds_back = any(isinstance(leaf, NextToken) for leaf in inputs)
        if not self._feeds_back and not is_stateful(self._program):
            self._calls = [call]

    def instruction(self) -> int | None:
        """Return the instruction, or one past the last if the call crashes only as it returns its outputs."""
        try:
            if self._target.traces_crashes:
                stop = self._stop_of(replace(self._instance, tracing=Tracing.TIMES))
                return stop.instruction if stop else None
            return None if self._feeds_back else self._by_cutting()
        except EtscopeError as error:  # It must not hide the crash.
            _log.debug("The search for the crash failed: %s", error)
            return None

    def _by_cutting(self) -> int | None:
        points = cut_points(self._method)
        if not self._crashes_within(points[-1]):
            # With state, a part of the method may differ from the whole in more than its outputs.
            return points[-1] if len(self._calls) == 1 and self._stop_of(self._instance) else None
        first = bisect_left(points, True, hi=len(points) - 1, key=self._crashes_within)
        is_one_instruction = first > 0 and points[first] - points[first - 1] == 1
        return points[first - 1] if is_one_instruction else None

    def _crashes_within(self, count: int) -> bool:
        methods = self._program.methods | {self._method.name: first_instructions(self._method, count)}
        path = self._scratch / "cut.pte"
        atomic.write(path, encode_program(replace(self._program, methods=methods)))
        return self._stop_of(replace(self._instance, program=open_blob(path))) is not None

    def _stop_of(self, instance: Instance) -> Stop | None:
        """Repeat the calls on `instance`, and return how they crashed, or None if they did not."""
        calls = [replace(call, instance=instance) for call in self._calls]
        try:
            self._target.carry_out(replace(self._job, calls=calls), self._scratch)
        except Stop as stop:
            return stop if stop.signal else None
        return None


def _ending(stop: Stop) -> str:
    if stop.signal is None:
        return f"its process ended with status {stop.status}"
    if stop.signal == KILL:
        return "its process was killed"
    names = {member.value: member.name for member in signal.Signals}
    return f"the runtime crashed ({names.get(stop.signal, f'signal {stop.signal}')})"


def _remedy(stop: Stop) -> str:
    if stop.signal == KILL:
        return "The system does that when it runs out of memory: free some, capture no tensors, or shrink the model."
    method = stop.command.method
    if method and stop.command.instance.tracing.captures_values:
        empty = [place for place, index in enumerate(method.outputs) if method.values[index] is None]
        if empty:
            return f"Output {empty[0]} is None, which its tracer cannot log: leave that out, or capture no tensors."
    elsewhere = hint(" With {runtime=reference}, it runs on torch's kernels.")
    return f"Check the inputs; if they are right, report this to ExecuTorch, and change that layer.{elsewhere}"
