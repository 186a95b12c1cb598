"""ExecuTorch's own C++ runtime, behind the same two calls as ours."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from etscope.errors import ExecutionError, UsageError
from etscope.files.blob import Blob
from etscope.program import model
from etscope.program.dataflow import accesses, tensors_among
from etscope.program.model import DelegateCall, JumpIfFalse, Tensor
from etscope.program.reader import read_program
from etscope.runtime.loading import method_named
from etscope.runtime.signature import check_values, flatten

_LOGGABLE = frozenset("uint8 int8 int16 int32 int64 float32 float64 bool bits16 uint16".split())
_SINK_ALIGNMENT = 64


@contextmanager
def quietly() -> Iterator[Any]:
    """ExecuTorch logs to the process's standard error; yield a function that returns what it has said."""
    sys.stderr.flush()
    saved = os.dup(2)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)

        def said() -> str:
            log.seek(0)
            return log.read().decode(errors="replace")

        try:
            yield said
        finally:
            sys.stderr.flush()
            os.dup2(saved, 2)
            os.close(saved)


def import_executorch(module: str) -> Any:
    try:
        with quietly():
            return import_module(f"executorch.{module}")
    except ImportError as error:
        remedy = (
            "Install executorch 1.5.1 or later, built for your torch (the `executorch` extra), "
            "or use --runtime reference."
        )
        raise UsageError("--runtime executorch", f"executorch cannot be imported ({error})", remedy) from None


def debug_buffer_bytes(program: model.Program, methods: list[str]) -> int:
    """Room for every tensor that these calls log. A full buffer aborts the process, so this errs high."""
    total = 1 << 12
    for name in methods:
        method = program.methods[name]
        logged = tensors_among(method, method.outputs)
        for instruction, access in zip(method.instructions, accesses(method), strict=True):
            logged += tensors_among(
                method, instruction.args if isinstance(instruction, DelegateCall) else access.writes
            )
        if unloggable := {tensor.dtype.name for tensor in logged} - _LOGGABLE:
            cause = f"ExecuTorch's runtime corrupts its trace if it captures {', '.join(sorted(unloggable))} tensors"
            raise UsageError(program.name, cause, "Capture no tensors, or use --runtime reference.")
        loops = sum(
            isinstance(each, JumpIfFalse) and each.destination <= number
            for number, each in enumerate(method.instructions)
        )
        # A loop runs once per row of a tensor.
        turns = max(
            (
                value.shape[0]
                for value in method.values
                if isinstance(value, Tensor) and value.shape and not value.is_constant
            ),
            default=1,
        )
        total += sum(tensor.type.nbytes + _SINK_ALIGNMENT for tensor in logged) * turns ** min(loops, 2)
    return total


class ExecuTorchProgram:
    def __init__(
        self, blob: Blob, data: Blob | None = None, *, trace: bool = False, capture_calls: list[str] | None = None
    ) -> None:
        """`capture_calls` lists the calls to make room for, and so turns tensor capture on."""
        self._parsed = read_program(blob)
        self._debug_bytes = debug_buffer_bytes(self._parsed, capture_calls) if capture_calls else 0
        runtime = import_executorch("runtime").Runtime.get()
        with suppress(UsageError):
            import_executorch("kernels.quantized")
        # It reads external weights only from a path, and then the program too.
        self._folder = tempfile.TemporaryDirectory()
        source = self._on_disk(blob, "model.pte")
        with self._reporting("loading it"):
            options = {"data_path": self._on_disk(data, "model.ptd")} if data else {}
            try:
                self._program = runtime.load_program(
                    source, enable_etdump=trace, debug_buffer_size=self._debug_bytes, **options
                )
            except TypeError:
                raise self._no_tracer() from None

    def load_method(self, name: str) -> "ExecuTorchMethod":
        spec = method_named(self._parsed, name)
        with self._reporting(f"loading {name}"):
            return ExecuTorchMethod(self, spec, self._program.load_method(name))

    def save_trace(self, path: Path) -> None:
        """`path` should lie in a staging folder, since ExecuTorch writes it in place."""
        buffer = str(path.with_name("debug.bin")) if self._debug_bytes else None
        with self._reporting("writing the trace"), suppress(RuntimeError):
            self._program.write_etdump_result_to_file(str(path), buffer)
        if not path.exists() or not path.stat().st_size:
            raise self._no_tracer()

    def _no_tracer(self) -> ExecutionError:
        remedy = "Install executorch 1.5.1 or later, or build it with -DEXECUTORCH_ENABLE_EVENT_TRACER=ON."
        return ExecutionError(
            f"executorch {version('executorch')}",
            "this wheel was built without the event tracer, so it writes no trace",
            remedy,
        )

    def _on_disk(self, blob: Blob, name: str) -> str:
        with suppress(OSError, ValueError), open(blob.name, "rb") as file:
            if os.path.getsize(blob.name) == len(blob.data) and file.read(64) == blob.data[:64]:
                return blob.name
        path = Path(self._folder.name, name)
        path.write_bytes(blob.data)
        return str(path)

    @contextmanager
    def _reporting(self, doing: str) -> Iterator[None]:
        with quietly() as said:
            try:
                yield
            except RuntimeError as error:
                detail = " ".join(
                    [line.partition("] ")[2] for line in said().splitlines() if "cpuinfo" not in line][:3]
                )
                remedy = (
                    "Check that this executorch has the program's backends and operators; `etscope info` lists them."
                )
                raise ExecutionError(
                    self._parsed.name, f"ExecuTorch failed {doing}: {error} {detail}".strip(), remedy
                ) from None


class ExecuTorchMethod:
    def __init__(self, program: ExecuTorchProgram, spec: model.Method, method: Any) -> None:
        self._program, self._spec, self._method = program, spec, method

    def execute(self, inputs: Any = ()) -> list[Any]:
        given = flatten(inputs)
        check_values(self._spec, self._spec.inputs, given, self._program._parsed.name)
        laid_out = [
            _in_order(value, self._spec.values[index]) for index, value in zip(self._spec.inputs, given, strict=True)
        ]
        with self._program._reporting(f"running {self._spec.name}"):
            return list(self._method.execute(laid_out))


def _in_order(value: Any, spec: Any) -> Any:
    """The runtime takes an input's bytes as they lie."""
    if not isinstance(spec, Tensor):
        return value
    return torch.empty_permuted(value.shape, spec.dim_order, dtype=value.dtype).copy_(value.detach())
