"""etscope's own interpreter as a target."""

from collections.abc import Sequence
from pathlib import Path

import torch

from etscope.extensions.backend_rules import OptionValues
from etscope.extensions.extensions import Extensions
from etscope.program.reader import read_program
from etscope.runtime.loading import load_with, method_named
from etscope.runtime.method import Method
from etscope.runtime.tracer import Tracer
from etscope.targets.job import Call, Instance, Tracing
from etscope.targets.local import Execute, LoadedProgram, LocalTarget
from etscope.targets.machine import Machine, this_computer


class ReferenceTarget(LocalTarget):
    runtime = "reference"

    def load(self, instance: Instance, calls: Sequence[Call], extensions: Extensions) -> LoadedProgram:
        return _Loaded(instance, extensions)

    def machine(self) -> Machine:
        return this_computer(["torch"], threads=torch.get_num_threads())


class _Loaded(LoadedProgram):
    def __init__(self, instance: Instance, extensions: Extensions) -> None:
        self._instance = instance
        self._extensions = extensions
        self._program = load_with(instance.program, instance.data, extensions)
        self._methods: list[Method] = []
        self._tracer = None
        if instance.tracing is not Tracing.OFF:
            self._tracer = Tracer(tensors=instance.tracing.value if instance.tracing.captures_values else "off")

    def load_method(self, name: str) -> Execute:
        method = self._program.load_method(name, backend_options=self._options_for(name), tracer=self._tracer)
        self._methods.append(method)
        return method.execute

    def save_trace(self, trace: Path, debug_buffer: Path) -> None:
        assert self._tracer is not None
        self._tracer.save(trace, debug_buffer)

    def options_in_force(self) -> OptionValues:
        return {backend: values for method in self._methods for backend, values in method.backend_options.items()}

    def _options_for(self, name: str) -> OptionValues:
        """Of the options for the whole program, all but those for backends that only other methods use."""
        options = self._instance.backend_options
        if not options:
            return options
        program = read_program(self._instance.program)
        own = {delegate.backend for delegate in method_named(program, name).delegates}
        others = {delegate.backend for method in program.methods.values() for delegate in method.delegates} - own
        found = filter(None, (self._extensions.find("execution", backend_id) for backend_id in others))
        unused = {key for backend in found for key in (backend.id, backend.name)}
        return {key: values for key, values in options.items() if key not in unused}
