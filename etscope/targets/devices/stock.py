"""A job on ExecuTorch's own `executor_runner`, whose process repeats one method on one set of inputs."""

import re
import shlex
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from etscope.errors import UsageError
from etscope.files import atomic
from etscope.files.blob import Blob
from etscope.program.model import Method, Tensor
from etscope.program.state import is_stateful
from etscope.support import progress
from etscope.support.caller import option
from etscope.targets.devices.shell import Shell, ShellEnded
from etscope.targets.executorch.frames import NEXT_TOKEN
from etscope.targets.executorch.replies import Stop
from etscope.targets.executorch.script import Command, PathsOf, Script
from etscope.targets.job import Call, CallResult, Instance, InstanceResult, Outcome, RunLimits
from etscope.targets.machine import Machine

_Flags = dict[str, str | int]

_LOAD_TIME = re.compile(r"Model loaded in ([\d.]+) ms")
_RUN_TIME = re.compile(r"Iteration \d+ of \d+: ([\d.]+) ms")
_SCALAR_FORMATS = {bool: "<?", int: "<q", float: "<d"}
# The runner does not watch its input, so another process ends it when the connection goes.
_GUARDED = (
    "exec 3<&0; {start} </dev/null >log 2>&1 & runner=$!; "
    "{{ while read -r beat; do :; done; kill -9 $runner; }} <&3 >/dev/null 2>&1 & guard=$!; "
    "wait $runner 2>/dev/null; status=$?; kill -9 $guard; wait $guard 2>/dev/null; echo $status"
)


@dataclass(frozen=True, kw_only=True)
class _RepeatedCall:
    """Calls that one process makes."""

    commands: Sequence[Command]
    method: Method
    flags: _Flags


class StockJob:
    def __init__(self, script: Script, paths_of: PathsOf, limits: RunLimits) -> None:
        """Raises UsageError for a job that it cannot do."""
        self._script = script
        self._limits = limits
        self.input_files: dict[str, Blob] = {}
        self._series = {instance: self._plan(instance, paths_of(instance)) for instance in script.calls_of}

    def run(self, shell: Shell, start: str, machine: Machine) -> Outcome:
        calls: dict[Call, CallResult] = {}
        instances = {}
        with shell.waiting(self._limits.timeout):
            for instance in progress.track(self._series, self._script.job.description):
                files = self._script.trace_files.get(instance)
                for series in self._series[instance]:
                    log = self._execute(shell, start, series, len(series.commands))
                    if files and (trace := _fetch(shell, "model.etdump")):
                        atomic.write(files.trace, trace)
                    calls |= self._results(shell, start, series, log)
                loaded = _LOAD_TIME.search(log)
                instances[instance] = InstanceResult(
                    load_seconds=float(loaded[1]) / 1e3 if loaded else float("nan"),
                    trace=files.finish(self._script.calls_of[instance])[0] if files else None,
                    debug_buffer=None,
                )
        return Outcome(calls=calls, instances=instances, machine=replace(machine, threads=self._limits.threads))

    def _plan(self, instance: Instance, paths: Sequence[str]) -> list[_RepeatedCall]:
        if instance.tracing.captures_values:
            raise _cannot("captures no tensors")
        if len(paths) > 2:
            raise _cannot("takes only one file of weights")
        repeats: dict[tuple[Any, ...], list[Command]] = {}
        for command in self._script.commands:
            if command.call and command.instance is instance:
                repeats.setdefault((command.method, *command.frame.numbers[2:]), []).append(command)
        is_one_process = instance in self._script.trace_files or self._has_state(instance)
        if (len(repeats) > 1 and is_one_process) or any(NEXT_TOKEN in key for key in repeats):
            raise _cannot("repeats one method on one set of inputs")
        flags: _Flags = {"model_path": paths[0]}
        if paths[1:]:
            flags["data_path"] = paths[1]
        if self._limits.threads:
            flags["cpu_threads"] = self._limits.threads
        return [self._series_of(commands, flags) for commands in repeats.values()]

    def _series_of(self, commands: list[Command], flags: _Flags) -> _RepeatedCall:
        method = commands[0].method
        assert method is not None
        names = []
        for index, frame in zip(method.inputs, self._script.tensors_of(commands[0]), strict=True):
            spec = method.values[index]
            if frame and isinstance(spec, Tensor) and frame.tensor().shape != spec.shape:
                raise _cannot("takes a dynamic input only at its largest size")
            data = frame.data if frame else struct.pack(_SCALAR_FORMATS.get(type(spec), "<?"), spec)
            names.append(f"input{len(self.input_files)}")
            self.input_files[names[-1]] = Blob("an input", memoryview(data))
        flags = flags | {"method_name": method.name, "inputs": ",".join(names), "output_file": "output"}
        return _RepeatedCall(commands=commands, method=method, flags=flags)

    def _has_state(self, instance: Instance) -> bool:
        return is_stateful(self._script.program_of(instance.program))

    def _execute(self, shell: Shell, start: str, series: _RepeatedCall, count: int) -> str:
        """Run the series' call `count` times, and return the runner's log."""
        flags = shlex.join(f"--{name}={value}" for name, value in (series.flags | {"num_executions": count}).items())
        status = int(shell.run("rm -f model.etdump output-*.bin; " + _GUARDED.format(start=f"{start} {flags}")))
        log = _fetch(shell, "log").decode(errors="replace")
        if status:  # It aborts on the runtime's errors too.
            has_error = re.search(r"^E \d", log, re.MULTILINE) and "status 0x" in log
            error = f"status {status}" if has_error else ""
            raise Stop(command=series.commands[0], error=error, status=status, log=log or " ")
        return log

    def _results(self, shell: Shell, start: str, series: _RepeatedCall, log: str) -> dict[Call, CallResult]:
        """Call this straight after the series has run."""
        count = len(series.commands)
        times = [float(milliseconds) / 1e3 for milliseconds in _RUN_TIME.findall(log)]
        times = times if len(times) == count else [float("nan")] * count  # A build may log nothing.
        calls = [command.call for command in series.commands if command.call]
        last = _outputs(shell, series.method) if any(call.keeps_outputs for call in calls) else None
        results = {}
        for number, (call, seconds) in enumerate(zip(calls, times, strict=True), 1):
            outputs = last if call.keeps_outputs else None
            if call.keeps_outputs and number < count and self._has_state(call.instance):
                self._execute(shell, start, series, number)  # It writes only its last call's outputs.
                outputs = _outputs(shell, series.method)
            results[call] = CallResult(seconds=seconds, outputs=outputs)
        return results


def _outputs(shell: Shell, method: Method) -> list[Any]:
    outputs: list[Any] = []
    for place, index in enumerate(method.outputs):
        spec = method.values[index]
        if not isinstance(spec, Tensor):
            if spec is not None:
                raise _cannot("writes only the outputs that are tensors")
            outputs.append(None)
            continue
        data = _fetch(shell, f"output-{place}.bin")
        if len(data) != spec.type.nbytes:
            raise _cannot("does not write an output's shape, so each must have its full size")
        outputs.append(spec.over(memoryview(data)))
    return outputs


def _fetch(shell: Shell, name: str) -> bytes:
    """Return a file's bytes, which are empty if there is no such file."""
    size = int(shell.run(f"if [ -f {name} ]; then wc -c <{name}; else echo 0; fi"))
    if not size:
        return b""
    shell.start(f"cat {name}")
    data = shell.read(size)
    if len(data) < size:
        raise ShellEnded
    return data


def _cannot(limit: str) -> UsageError:
    return UsageError(option("runner"), f"executor_runner {limit}", "Use etscope's own runner for this.")
