"""The run-time half of the delegate interface."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any, ClassVar

import torch

from etscope.extensions.backend_rules import Final, Option
from etscope.runtime.tracer import Tracer, origin_of


class Context:
    """What a backend may use at one delegate instruction of one loaded method.

    An event's id is a key of the map that lowering returned, which links it to its layers.
    """

    def __init__(
        self,
        options: dict[str, Any],
        named_data: Mapping[str, memoryview],
        compile_specs: Mapping[str, bytes],
        tracer: Tracer | None = None,
        instruction: int = 0,
        dim_orders: Sequence[tuple[int, ...]] = (),
    ) -> None:
        self.dim_orders = dim_orders  # How the program lays out each input, then each output.
        self.options: Mapping[str, Any] = MappingProxyType(options)  # Always current: the application may change them.
        self.named_data, self.compile_specs = named_data, compile_specs
        self._tracer, self._instruction = tracer, instruction

    @property
    def tracing(self) -> bool:
        return self._tracer is not None

    @property
    def capturing(self) -> bool:
        """Whether `log_value` keeps anything."""
        return self._tracer is not None and self._tracer.tensors == "all"

    def now(self) -> int:
        return self._tracer.clock() if self._tracer else 0

    def log_event(self, debug_id: str | int, start: int, metadata: bytes = b"") -> None:
        """Log work that began at `start`, a value of `now()`, and has just ended."""
        if self._tracer and (block := self._tracer._open):
            step = max(len(block.stamps) - 1, 0)
            block.events.append(
                (step, debug_id, origin_of(debug_id), self._instruction, metadata, start, self._tracer.clock())
            )

    @contextmanager
    def event(self, debug_id: str | int, metadata: bytes = b"") -> Iterator[None]:
        start = self.now()
        yield
        self.log_event(debug_id, start, metadata)

    def log_value(self, debug_id: str | int, value: torch.Tensor | list[torch.Tensor]) -> None:
        if self._tracer and self._tracer._wants(self._instruction, str(debug_id)):
            self._tracer._log_value(self._instruction, value, debug_id)


class Backend(Final):
    """Runs one delegate instruction. Each has its own instance, in each loaded method."""

    part: ClassVar[str] = "execution"
    id: ClassVar[str]  # As programs store it.
    name: ClassVar[str]  # As `backend_options` names it.
    options: ClassVar[Mapping[str, Option]] = {}

    @abstractmethod
    def init(self, payload: memoryview, context: Context) -> None:
        """Prepare to run. The payload comes from a file, so check it; raise ValueError to refuse it."""

    @abstractmethod
    def execute(self, inputs: list[Any], context: Context) -> list[Any]:
        """Return the outputs, leaving the inputs as they are."""
