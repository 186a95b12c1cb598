"""etscope's own interpreter as a target. It runs in this process."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from etscope.extensions.backend_rules import OptionValues
from etscope.extensions.extensions import Extensions
from etscope.program.reader import read_program
from etscope.program.signature import method_named
from etscope.runtime.loading import load_with
from etscope.runtime.method import Method
from etscope.runtime.tracer import Tracer
from etscope.support import progress
from etscope.targets.job import Call, CallResult, Instance, InstanceResult, Job, Outcome, Target, Tracing, loaded_first
from etscope.targets.machine import sensors_here, this_computer
from etscope.targets.traces import TraceFiles
from etscope.targets.values import NextToken, as_data, best_token

_log = logging.getLogger(__name__)


class ReferenceTarget(Target):
    runtime = "reference"
    description = "the reference runtime"

    def run(self, job: Job, scratch: Path) -> Outcome:
        calls_of = job.by_instance()
        sessions: dict[Instance, _ReferenceInstance] = {}
        calls, instances = {}, {}
        before = sensors_here()
        start = time.monotonic()
        with _using_threads(self.limits.threads):
            for call in progress.track(job.calls, job.description):
                instance = call.instance
                if self.limits.timeout and time.monotonic() - start > self.limits.timeout:
                    raise self.limits.timed_out(instance.program.name)
                if instance not in sessions:
                    sessions[instance] = _ReferenceInstance(instance, calls_of[instance], job.extensions)
                calls[call] = sessions[instance].call(call)
                if call is calls_of[instance][-1]:  # Free its memory before the next one is loaded.
                    instances[instance] = sessions.pop(instance).finish(scratch)
            machine = this_computer(["torch"], threads=torch.get_num_threads())
        return Outcome(calls=calls, instances=instances, machine=machine.with_sensors(before, sensors_here()))


@contextmanager
def _using_threads(count: int | None) -> Iterator[None]:
    usual = torch.get_num_threads()
    if count:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        if count:
            torch.set_num_threads(usual)


class _ReferenceInstance:
    def __init__(self, instance: Instance, calls: Sequence[Call], extensions: Extensions) -> None:
        _log.debug("Loading %s on the reference runtime", instance.program.name)
        self._instance = instance
        self._calls = calls
        self._extensions = extensions
        self._program = load_with(instance.program, instance.data, extensions)
        self._methods: dict[str, Method] = {}
        self._load_seconds = 0.0
        self._last_outputs: Sequence[Any] = ()
        self._tracer = None
        if instance.tracing is not Tracing.OFF:
            self._tracer = Tracer(tensors=instance.tracing.value if instance.tracing.captures_values else "off")
        for name in loaded_first(calls):
            self._load(name)

    def call(self, call: Call) -> CallResult:
        method = self._methods.get(call.method) or self._load(call.method)
        inputs = call.inputs
        if isinstance(inputs, list):
            inputs = [self._next_token(value) if isinstance(value, NextToken) else value for value in inputs]
        start = time.perf_counter()
        outputs = method.execute(inputs)
        seconds = time.perf_counter() - start
        self._last_outputs = outputs
        return CallResult(seconds=seconds, outputs=as_data(outputs) if call.keeps_outputs else None)

    def finish(self, scratch: Path) -> InstanceResult:
        trace = debug_buffer = None
        if self._tracer is not None:
            files = TraceFiles.new_in(scratch)
            self._tracer.save(files.trace, files.debug_buffer)
            trace, debug_buffer = files.finish(self._calls)
        options = {key: values for method in self._methods.values() for key, values in method.backend_options.items()}
        return InstanceResult(
            load_seconds=self._load_seconds, trace=trace, debug_buffer=debug_buffer, backend_options=options
        )

    def _next_token(self, token: NextToken) -> Any:
        return token.holding(best_token(self._last_outputs[0]))

    def _load(self, name: str) -> Method:
        options = self._options_for(name)
        start = time.perf_counter()
        self._methods[name] = self._program.load_method(name, backend_options=options, tracer=self._tracer)
        self._load_seconds += time.perf_counter() - start
        return self._methods[name]

    def _options_for(self, name: str) -> OptionValues:
        """Return the program's options, without those for backends that only other methods use."""
        options = self._instance.backend_options
        if not options:
            return options
        program = read_program(self._instance.program)
        used = {delegate.backend for delegate in method_named(program, name).delegates}
        others = {delegate.backend for method in program.methods.values() for delegate in method.delegates} - used
        backends = filter(None, (self._extensions.find("execution", backend_id) for backend_id in others))
        unused = {key for backend in backends for key in (backend.id, backend.name)}
        return {key: values for key, values in options.items() if key not in unused}
