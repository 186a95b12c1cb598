"""The interface to wherever a program runs. A job is given whole, so that a target may send it elsewhere."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, ClassVar

import torch

from etscope.extensions.backend_rules import OptionValues
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.files.blob import Blob
from etscope.targets.machine import Machine


class Tracing(Enum):
    OFF = "off"
    TIMES = "times"
    OUTPUTS = "outputs"  # Times, and the method's outputs.
    TENSORS = "all"  # Times, and every tensor.

    @property
    def captures_values(self) -> bool:
        return self in (Tracing.OUTPUTS, Tracing.TENSORS)


@dataclass(frozen=True, eq=False, kw_only=True)
class Instance:
    """One load of a program, with a state and a trace of its own.

    Each method is loaded when it is first called, and has its own state. If the program's methods share theirs, all
    that the job calls are loaded before the first call, since a load may set the state back.
    """

    program: Blob
    data: Sequence[Blob] = ()  # The external weights.
    tracing: Tracing = Tracing.OFF
    backend_options: OptionValues = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class NextToken:
    """Stands among a call's inputs for the best token of the call before it."""

    dtype: torch.dtype
    rank: int

    def after(self, outputs: Sequence[Any]) -> torch.Tensor:
        return torch.full([1] * self.rank, best_token(outputs), dtype=self.dtype)


def best_token(outputs: Sequence[Any]) -> int:
    """At the last position of the first output, which is logits or the token itself."""
    first = torch.as_tensor(outputs[0])
    if not first.is_floating_point():
        return int(first.flatten()[-1])
    return int(first.reshape(-1, first.shape[-1])[-1].argmax())


@dataclass(frozen=True, eq=False, kw_only=True)
class Call:
    instance: Instance
    method: str
    inputs: Any  # Tensors and scalars, which may be nested; or a flat list with a NextToken in it.
    keeps_outputs: bool = False
    is_warmup: bool = False  # It is left out of the trace.


@dataclass(frozen=True, kw_only=True)
class Job:
    calls: Sequence[Call]  # In the order to make them.
    extensions: Extensions = NO_EXTENSIONS
    description: str = "Running"


@dataclass(frozen=True, kw_only=True)
class CallResult:
    seconds: float  # With copying the inputs and outputs, and without loading.
    outputs: list[Any] | None


@dataclass(frozen=True, kw_only=True)
class InstanceResult:
    load_seconds: float
    trace: Blob | None
    debug_buffer: Blob | None
    backend_options: OptionValues  # Those in force, defaults included.


@dataclass(frozen=True, kw_only=True)
class Outcome:
    calls: Mapping[Call, CallResult]
    instances: Mapping[Instance, InstanceResult]
    machine: Machine


class Target(ABC):
    runtime: ClassVar[str]  # Whose kernels it runs, and so whose exports: "reference" or "executorch".

    def check_options(self, options: OptionValues) -> None:  # noqa: B027
        """Refuse early what no program could use here."""

    @abstractmethod
    def run(self, job: Job, scratch: Path) -> Outcome:
        """Make the job's calls. Traces are written into `scratch`, an existing folder that the caller clears."""
