"""ExecuTorch's own C++ runtime on this computer, as a target."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from etscope.errors import ExecutionError, FormatError, UsageError
from etscope.etdump.reader import read_trace
from etscope.extensions.backend_rules import OptionValues
from etscope.extensions.extensions import Extensions
from etscope.files import atomic
from etscope.files.blob import Blob
from etscope.program import model
from etscope.program.external import ExternalWeights, read_external_weights
from etscope.program.reader import read_program
from etscope.program.state import methods_sharing_state, mutable_buffers
from etscope.program.weights_writer import encode_weights_file
from etscope.runtime.loading import method_named
from etscope.runtime.signature import check_values, flatten
from etscope.support.caller import hint, option
from etscope.targets.debug_buffer import debug_buffer_bytes
from etscope.targets.executorch_imports import import_executorch, load_kernels_for, quietly
from etscope.targets.executorch_log import failure_in_log
from etscope.targets.job import Call, Instance, Tracing
from etscope.targets.local import Execute, LoadedProgram, LocalTarget
from etscope.targets.machine import Machine, this_computer
from etscope.tensors.data import dense_strides

_CHANNELS_LAST = (0, 2, 3, 1)
_PROBE_BYTES = 1 << 16  # More than a disk block, so that a full disk refuses it.


class ExecuTorchTarget(LocalTarget):
    runtime = "executorch"

    def check_options(self, options: OptionValues) -> None:
        if options:
            remedy = "Leave them out" + hint(", or use {runtime=reference}.", ".")
            cause = "ExecuTorch's runtime takes no backend options from Python"
            raise UsageError(option("backend_options"), cause, remedy)

    def load(self, instance: Instance, calls: Sequence[Call], extensions: Extensions) -> LoadedProgram:
        return _Loaded(instance, calls, extensions)

    def machine(self) -> Machine:
        return this_computer(["torch", "executorch"])


class _Loaded(LoadedProgram):
    def __init__(self, instance: Instance, calls: Sequence[Call], extensions: Extensions) -> None:
        self._parsed = read_program(instance.program)
        weights = read_external_weights(instance.data)
        weights.require_fit(self._parsed, extensions)
        for name in dict.fromkeys(call.method for call in calls):
            weights.require_all_of(method_named(self._parsed, name), self._parsed, extensions)
        self._debug_bytes = 0
        if instance.tracing.captures_values:
            methods = [method_named(self._parsed, call.method) for call in calls]
            self._debug_bytes = debug_buffer_bytes(self._parsed, methods)
        self._as_module = _needs_memory_per_method(self._parsed, calls)
        load = import_executorch("runtime").Runtime.get().load_program
        if self._as_module:
            load = import_executorch("extension.pybindings.portable_lib")._load_for_executorch  # noqa: SLF001
        load_kernels_for(method_named(self._parsed, call.method) for call in calls)
        # It reads external weights only from a path, and then the program too.
        self._copies = tempfile.TemporaryDirectory()
        path = self._on_disk(instance.program, "program")
        options = {"data_path": self._as_one_file(weights)} if weights.files else {}
        traced = instance.tracing is not Tracing.OFF
        with self._reporting(None):
            try:
                self._program = load(path, enable_etdump=traced, debug_buffer_size=self._debug_bytes, **options)
            except TypeError:
                raise _no_tracer() from None

    def load_method(self, name: str) -> Execute:
        spec = method_named(self._parsed, name)
        if self._as_module:  # It loads a method in its first call.
            return partial(self._execute, spec, partial(self._program.run_method, name))
        with self._reporting(spec):
            return partial(self._execute, spec, self._program.load_method(name).execute)

    def save_trace(self, trace: Path, debug_buffer: Path) -> None:
        with quietly(), suppress(RuntimeError):
            self._program.write_etdump_result_to_file(str(trace), str(debug_buffer) if self._debug_bytes else None)
        # It does not check its writes, so a full disk shows only in the files.
        if _is_whole_trace(trace) and _size(debug_buffer) == self._debug_bytes:
            return
        atomic.write(trace.with_name("probe"), bytes(_PROBE_BYTES))
        if _size(trace) == 0:
            raise _no_tracer()
        raise atomic.cannot_write(trace, "ExecuTorch wrote only part of its trace")

    def _execute(self, spec: model.Method, run: Execute, inputs: Any) -> list[Any]:
        given = flatten(inputs)
        check_values(spec, spec.inputs, given, self._parsed.name)
        laid_out = [_in_order(value, spec.values[index]) for index, value in zip(spec.inputs, given, strict=True)]
        with self._reporting(spec):
            return list(run(laid_out))

    def _on_disk(self, blob: Blob, name: str) -> str:
        if blob.stamp and blob.stamp.is_regular_file_of(len(blob.data)):
            return blob.stamp.path
        path = Path(self._copies.name, name)
        atomic.write(path, [blob.data], subject=tempfile.gettempdir())
        return str(path)

    def _as_one_file(self, weights: ExternalWeights) -> str:
        """Its Python API takes a single path."""
        if len(weights.files) == 1:
            return self._on_disk(weights.files[0], "data")
        path = Path(self._copies.name, "data")
        atomic.write(path, encode_weights_file(weights.entries), subject=tempfile.gettempdir())
        return str(path)

    @contextmanager
    def _reporting(self, method: model.Method | None) -> Iterator[None]:
        # Its bindings send the log to `sys.stderr`, which in a notebook or a test is not the process's.
        with quietly() as said, redirect_stderr(sys.__stderr__):
            try:
                yield
            except RuntimeError as error:
                raise failure_in_log(said(), self._parsed.name, method, str(error)) from error


def _needs_memory_per_method(program: model.Program, calls: Sequence[Call]) -> bool:
    """Python's `Program` lays all the methods over one set of arenas, where one tramples another's state.

    Its `Module` gives each method its own, as an application gets, but cannot share the state that is meant to be.
    """
    called = {call.method for call in calls}
    has_state = any(mutable_buffers(method_named(program, name)) for name in called)
    return len(called) > 1 and has_state and not methods_sharing_state(program)


def _no_tracer() -> ExecutionError:
    return ExecutionError(
        f"executorch {version('executorch')}",
        "this wheel was built without the event tracer, so it writes no trace",
        "Install executorch 1.5.1 or later, or build it with -DEXECUTORCH_ENABLE_EVENT_TRACER=ON.",
    )


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _is_whole_trace(path: Path) -> bool:
    try:
        read_trace(path)
    except FormatError:
        return False
    return True


def _in_order(value: Any, spec: Any) -> Any:
    """The runtime takes an input's bytes as they lie."""
    if not isinstance(spec, model.Tensor):
        return value
    laid_out = torch.empty_permuted(value.shape, spec.dim_order, dtype=value.dtype).copy_(value.detach())
    if spec.dim_order == _CHANNELS_LAST:
        return laid_out
    # Its Python API refuses any other order, so the same bytes go as contiguous ones.
    return laid_out.as_strided(value.shape, dense_strides(tuple(value.shape)))
