"""One program on either runtime."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from etscope.errors import UsageError
from etscope.extensions.backend_rules import OptionValues
from etscope.files.blob import Blob
from etscope.runtime.loading import load
from etscope.runtime.tracer import TENSOR_MODES, Tracer
from etscope.targets.executorch_adapter import ExecuTorchProgram

RUNTIMES = ("reference", "executorch")


@dataclass
class RunSettings:
    runtime: str = "reference"
    runs: int = 20
    warmup: int = 3
    tensors: str = "off"
    backend_options: OptionValues = field(default_factory=dict)

    def __post_init__(self) -> None:
        for flag, value, allowed in (("--runtime", self.runtime, RUNTIMES), ("--tensors", self.tensors, TENSOR_MODES)):
            if value not in allowed:
                raise UsageError(flag, f"{value} is not known", f"Choose one of {', '.join(allowed)}.")
        if self.runs < 1 or self.warmup < 0:
            raise UsageError(
                "--runs", f"{self.runs} runs after {self.warmup} for warm-up is not possible", "Give at least 1 and 0."
            )
        if self.runtime == "executorch" and self.backend_options:
            raise UsageError(
                "--option",
                "ExecuTorch's runtime takes no backend options from Python",
                "Leave them out, or use --runtime reference.",
            )


class Session:
    """One program on one runtime. Each method is loaded when it is first called, and keeps its state."""

    def __init__(
        self,
        program: Blob,
        data: Blob | None,
        settings: RunSettings,
        *,
        trace: bool = True,
        capture: list[str] | None = None,
    ) -> None:
        """`capture` lists the calls that will be made, and turns tensor capture on."""
        self._settings, self.methods = settings, dict[str, Any]()
        self._tracer = Tracer(tensors=settings.tensors if capture else "off") if trace else None
        self._program: Any
        if settings.runtime == "executorch":
            self._reopen = partial(ExecuTorchProgram, program, data, trace=trace, capture_calls=capture)
            self._program = self._reopen()
        else:
            self._program = load(program, data=data)

    def load(self, name: str) -> Any:
        if name not in self.methods and isinstance(self._program, ExecuTorchProgram):
            self.methods[name] = self._program.load_method(name)
        elif name not in self.methods:
            options = self._program._options_for(name, self._settings.backend_options)
            self.methods[name] = self._program.load_method(name, backend_options=options, tracer=self._tracer)
        return self.methods[name]

    def unload(self, name: str) -> None:
        """The next call starts from the method's initial state."""
        if self.methods.pop(name, None) and isinstance(self._program, ExecuTorchProgram):
            self._program = self._reopen()  # It keeps one instance of each method.

    def call(self, name: str, inputs: Any) -> list[Any]:
        return self.load(name).execute(inputs)

    def save_trace(self, path: Path) -> None:
        if isinstance(self._program, ExecuTorchProgram):
            self._program.save_trace(path)
        elif self._tracer:
            self._tracer.save(path)

    def options_in_force(self) -> dict[str, Any]:
        return {
            backend: values
            for method in self.methods.values()
            for backend, values in getattr(method, "backend_options", {}).items()
        }
