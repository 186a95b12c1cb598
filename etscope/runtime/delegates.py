"""The run-time half of the delegate interface."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any, ClassVar

import torch

from etscope.extensions.backend_rules import BackendBase, Option
from etscope.runtime.recorder import RecorderEvent
from etscope.runtime.tracer import Tracer, recorder_of


class Context:
    """What a backend may use at one delegate instruction of one loaded method. The runtime makes it.

    Args:
        options: The backend's options, defaults included. The attribute is a read-only view that is always current,
            since the application may change options between runs.
        named_data: The program's named blobs, with those of its external weights.
        compile_specs: What the program stores for this delegate beside its payload.
        tracer: Where events and values go. Without one, logging does nothing.
        instruction: The number of the delegate's instruction in its method.
        dim_orders: How the program lays out each input, then each output.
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
        self.options: Mapping[str, Any] = MappingProxyType(options)
        self.named_data = named_data
        self.compile_specs = compile_specs
        self.dim_orders = dim_orders
        self._recorder = recorder_of(tracer)
        self._instruction = instruction

    @property
    def tracing(self) -> bool:
        """Whether `log_event` keeps anything."""
        return self._recorder is not None

    @property
    def capturing(self) -> bool:
        """Whether `log_value` keeps anything."""
        return self._recorder is not None and self._recorder.tensors == "all"

    def now(self) -> int:
        """The tracer's time in nanoseconds, or 0 if there is no tracer."""
        return self._recorder.clock() if self._recorder else 0

    def log_event(self, debug_id: str | int, start: int, metadata: bytes = b"") -> None:
        """Log work that has just ended.

        Args:
            debug_id: The event's name. A key of the map that lowering returned links the event to its layers.
            start: What `now()` gave when the work began.
            metadata: Anything that the backend's `EventReader` should see.
        """
        recorder = self._recorder
        if recorder is None or recorder.open_block is None:
            return
        block = recorder.open_block
        event = RecorderEvent(
            name=debug_id,
            start=start,
            end=recorder.clock(),
            steps_done=block.steps_done(),
            instruction=self._instruction,
            by_delegate=True,
            metadata=metadata,
        )
        block.events.append(event)

    @contextmanager
    def event(self, debug_id: str | int, metadata: bytes = b"") -> Iterator[None]:
        """Time the body of a `with` statement.

        Args:
            debug_id: The event's name, as for `log_event`.
            metadata: Anything that the backend's `EventReader` should see.
        """
        start = self.now()
        yield
        self.log_event(debug_id, start, metadata)

    def log_value(self, debug_id: str | int, value: torch.Tensor | list[torch.Tensor]) -> None:
        """Capture a result from inside the delegate, if the tracer wants it.

        Args:
            debug_id: The name of the event that made it.
            value: The result. It is copied at once.
        """
        if self._recorder and self._recorder.wants_tensors_of(self._instruction, str(debug_id)):
            self._recorder.log_value(self._instruction, value, debug_id)


class Backend(BackendBase):
    """Runs one delegate instruction. Each has its own instance, in each loaded method.

    Attributes:
        id: The backend's name as programs store it.
        name: Its name in `backend_options`.
        options: The options that it takes, by name.
    """

    part: ClassVar[str] = "execution"
    id: ClassVar[str]
    name: ClassVar[str]
    options: ClassVar[Mapping[str, Option]] = {}

    @abstractmethod
    def init(self, payload: memoryview, context: Context) -> None:
        """Prepare to run, when the method is loaded.

        Args:
            payload: What lowering made. It comes from a file, so check it; raise ValueError to refuse it.
            context: The options, the program's data and the tracer.
        """

    def weights(self) -> Iterable[tuple[int | None, torch.Tensor]]:
        """The weights that `init` found, so that numerics can tell a wrong one.

        Each is the debug handle of the node that uses it, or None if that is unknown, and its real numbers.
        """
        return ()

    @abstractmethod
    def execute(self, inputs: list[Any], context: Context) -> list[Any]:
        """Run once, and return the outputs.

        Args:
            inputs: The delegate's inputs in order. Leave them as they are.
            context: The one that `init` was given.
        """
