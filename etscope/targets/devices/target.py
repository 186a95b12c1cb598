"""ExecuTorch's runtime in a runner, on a device or an emulator, as a target."""

import logging
import re
import shlex
import tempfile
from dataclasses import replace
from pathlib import Path

from etscope.errors import ExecutionError
from etscope.files import atomic
from etscope.files.blob import Blob
from etscope.support.caller import hint
from etscope.targets.devices.building import built_runner
from etscope.targets.devices.runners import Runner, users_runner
from etscope.targets.devices.shell import COMMAND_FAILED, Shell, ShellEnded
from etscope.targets.devices.stock import StockJob
from etscope.targets.devices.transports import transport_to
from etscope.targets.executorch.frames import GREETING, LOST_TOUCH, VERSION, Tag
from etscope.targets.executorch.log import last_words
from etscope.targets.executorch.process import KILL, ProcessTarget
from etscope.targets.executorch.replies import Replies, Stop
from etscope.targets.executorch.script import Script
from etscope.targets.job import Instance, Job, Outcome, RunLimits
from etscope.targets.machine import Machine, Sensors

_SIGNALLED = range(129, 160)  # A shell's status for a command that a signal ended.
_RUNNER_ENDED = "etscope: the runner ended"  # The shell logs it, so a lost connection does not look the same.
_CUT_OFF = (LOST_TOUCH, 129, 141)  # A runner that ends so, or by SIGHUP or SIGPIPE, has only lost its connection.
_NO_ROOM = re.compile("No space left|quota exceeded", re.IGNORECASE)
_READ_ONLY = re.compile("Read-only file system|Permission denied")
_log = logging.getLogger(__name__)


class DeviceTarget(ProcessTarget):
    def __init__(self, device: str | None, runner: str | None, limits: RunLimits) -> None:
        super().__init__(limits)
        self._transport = transport_to(device)
        self._transport.require_tools()
        self._users_runner = None if runner is None else users_runner(runner)
        is_stock = self._users_runner is not None and self._users_runner.is_stock
        self.traces_crashes = not is_stock
        self.runs_any_job = not is_stock
        self.arguments = [(name, value) for name, value in (("device", device), ("runner", runner)) if value]
        self._has_warned = False
        self.description = f"the executorch runtime, on {self._transport.name}"

    def prepare(self) -> None:
        if architecture := self._transport.architecture():
            self._runner(architecture)

    def carry_out(self, job: Job, scratch: Path) -> Outcome:
        names: dict[Blob, str] = {}

        def paths_of(instance: Instance) -> list[str]:
            return [names.setdefault(blob, f"file{len(names)}") for blob in (instance.program, *instance.data)]

        script = Script(job, paths_of, scratch, self.limits.threads)
        stock = None if self.runs_any_job else StockJob(script, paths_of, self.limits)
        files = {name: blob for blob, name in names.items()} | (stock.input_files if stock else {})
        for blob in files.values():
            blob.require_unchanged()
        with atomic.writing_to(scratch):
            temporary = tempfile.TemporaryDirectory(dir=scratch)
        with temporary as folder, self._transport.shell(Path(folder)) as shell:
            try:
                outcome = self._in_shell(shell, script, stock, files, Path(folder))
            except Stop as stop:
                raise self._why_it_stopped(shell, job, stop) from None
            except ShellEnded:
                raise self._why_it_ended(shell, job) from None
        self._require_traces(outcome, script)
        self._warn_of_default_threads(outcome.machine)
        return outcome

    def _in_shell(
        self, shell: Shell, script: Script, stock: StockJob | None, files: dict[str, Blob], folder: Path
    ) -> Outcome:
        machine = self._transport.describe(shell)
        with shell.waiting():
            runner = self._runner(self._transport.architecture() or machine.device.system.rpartition(" ")[2])
        machine = replace(machine, versions=machine.versions | dict(runner.versions))
        self._transport.place(shell, {**runner.files, **files}, folder)
        library_path = 'LD_LIBRARY_PATH="$PWD${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" ' if self._users_runner else ""
        start = library_path + shlex.join([*self._transport.launcher(), *runner.words])
        # It prints lines of PATH:TEXT.
        read_sensors = " ".join(["grep -Hs . /dev/null", *self._transport.sensor_files])
        before = _sensors(shell.run(read_sensors))
        if stock:
            outcome = stock.run(shell, start, machine)
            return _with_sensors(outcome, before, _sensors(shell.run(read_sensors)))

        # The shell ends with the runner, so it never takes a part of the job for a command.
        shell.start(f'{start} || {{ status=$?; echo "{_RUNNER_ENDED}" >&2; exit $status; }}; {read_sensors}; exit 0')
        shell.read_until(GREETING + str(VERSION).encode())
        shell.send(script.chunks())
        replies = Replies(script)
        with shell.waiting(self.limits.timeout, hears_beats=True):
            replies.read(shell)
        return _with_sensors(replies.outcome(machine), before, _sensors(shell.read_rest()))

    def _warn_of_default_threads(self, machine: Machine) -> None:
        in_apps = self._transport.threads_in_apps(machine.device)
        if in_apps and in_apps != machine.threads and not self.limits.threads and not self._has_warned:
            self._has_warned = True
            advice = hint(" For an app's times, set {threads} to that.")
            _log.warning("An Android app's default thread count here is %d, unlike this run's.%s", in_apps, advice)

    def _runner(self, architecture: str) -> Runner:
        return self._users_runner or built_runner(architecture, self._transport.name)

    def _why_it_stopped(self, shell: Shell, job: Job, stop: Stop) -> Exception:
        status, log = shell.close()
        if shell.timed_out or not (stop.error or stop.signal or stop.log or _runner_failed(status, log)):
            return self._why_it_ended(shell, job)
        stop.status = stop.status or status
        stop.signal = stop.signal or (stop.status - 128 if stop.status in _SIGNALLED else None)
        stop.log = stop.log or log.replace(_RUNNER_ENDED, "")
        if stop.command.frame.tag is Tag.START and stop.signal != KILL:
            return self._did_not_start(stop.status, stop.log)
        return stop

    def _why_it_ended(self, shell: Shell, job: Job) -> ExecutionError:
        status, log = shell.close()
        if shell.timed_out:
            return self.limits.timed_out(job.calls[0].instance.program.name)
        message = last_words(log.replace(_RUNNER_ENDED, "").replace(COMMAND_FAILED, ""))
        if _runner_failed(status, log):
            return self._did_not_start(status, message)
        if COMMAND_FAILED in log:
            return self._command_failed(message)
        what = "the connection ended" if shell.has_answered else "it cannot be reached"
        reason = "it stopped answering" if shell.fell_silent else message or f"status {status}"
        return ExecutionError(self._transport.name, f"{what}: {reason}", self._transport.remedy)

    def _command_failed(self, message: str) -> ExecutionError:
        name = self._transport.name
        if _NO_ROOM.search(message):
            return ExecutionError(name, f"it is full ({message})", "Free some space there.")
        if _READ_ONLY.search(message):
            remedy = "Make that folder writable, or make it a link to one that is."
            return ExecutionError(name, f"etscope's folder there is read-only ({message})", remedy)
        return ExecutionError(name, f"etscope cannot put its files there: {message}", "Put that right, and try again.")

    def _did_not_start(self, status: int, log: str) -> ExecutionError:
        cause = f"the runner did not start: {last_words(log) or f'status {status}'}"
        return ExecutionError(self._transport.name, cause, self._transport.runner_remedy)

    def _require_traces(self, outcome: Outcome, script: Script) -> None:
        if any(outcome.instances[instance].trace is None for instance in script.trace_files):
            remedy = "Build it and ExecuTorch with -DEXECUTORCH_ENABLE_EVENT_TRACER=ON -DEXECUTORCH_BUILD_DEVTOOLS=ON."
            raise ExecutionError(self._transport.name, "the runner wrote no trace", remedy)


def _runner_failed(status: int, log: str) -> bool:
    return _RUNNER_ENDED in log and status not in _CUT_OFF


def _sensors(text: str) -> Sensors:
    return {path: value.strip() for path, _, value in (line.partition(":") for line in text.splitlines())}


def _with_sensors(outcome: Outcome, before: Sensors, after: Sensors) -> Outcome:
    return replace(outcome, machine=outcome.machine.with_sensors(before, after))
