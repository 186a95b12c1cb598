"""The interface to wherever a program runs. A job is given whole, so that a target may send it elsewhere."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, ClassVar

from etscope.capture.device import PeakMemory
from etscope.errors import ExecutionError, UsageError
from etscope.extensions.backend_rules import OptionValues
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.files.blob import Blob
from etscope.program.reader import read_program
from etscope.program.state import methods_sharing_state
from etscope.support.caller import option
from etscope.targets.machine import Machine

_MOST_THREADS = 1024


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
    finds_crashes: bool = True  # Whether a call that crashes is made again, to find its instruction.

    def by_instance(self) -> dict[Instance, list[Call]]:
        calls: dict[Instance, list[Call]] = {}
        for call in self.calls:
            calls.setdefault(call.instance, []).append(call)
        return calls


def loaded_first(calls: Sequence[Call]) -> list[str]:
    """Return the methods to load before any of one instance's calls."""
    methods = list(dict.fromkeys(call.method for call in calls))
    is_shared = len(methods) > 1 and methods_sharing_state(read_program(calls[0].instance.program))
    return methods if is_shared else []


@dataclass(frozen=True, kw_only=True)
class CallResult:
    seconds: float  # It includes copying the inputs and outputs, but not loading.
    outputs: list[Any] | None  # TensorData and scalars.


@dataclass(frozen=True, kw_only=True)
class InstanceResult:
    load_seconds: float  # 0 where the runtime loads a method in its first call, whose time then has it.
    trace: Blob | None
    debug_buffer: Blob | None
    backend_options: OptionValues = field(default_factory=dict)  # Those in force, defaults included.
    memory: PeakMemory | None = None


@dataclass(frozen=True, kw_only=True)
class Outcome:
    calls: Mapping[Call, CallResult]
    instances: Mapping[Instance, InstanceResult]
    machine: Machine


@dataclass(frozen=True, kw_only=True)
class RunLimits:
    threads: int | None = None  # By default, the runtime's own choice.
    timeout: float | None = None  # Seconds for a job's loads and calls.

    def __post_init__(self) -> None:
        if self.threads is not None and not 1 <= self.threads <= _MOST_THREADS:
            raise UsageError(option("threads"), f"{self.threads} is not possible", f"Give 1 to {_MOST_THREADS}.")
        if self.timeout is not None and not self.timeout > 0:
            raise UsageError(option("timeout"), f"{self.timeout} seconds are too few", "Give more than 0.")

    def timed_out(self, program_name: str) -> ExecutionError:
        cause = f"it did not finish within {self.timeout:g} s, and was stopped"
        return ExecutionError(program_name, cause, f"Raise {option('timeout')}, or ask for fewer runs.")


class Target(ABC):
    runtime: ClassVar[str]  # Whose kernels it runs, and so whose exports: "reference" or "executorch".
    is_own_process: ClassVar[bool] = False  # Whether each job gets a new process, with nothing else in it.
    runs_any_job = True  # False if it has no untraced runs, and cannot let instances take turns.
    description: str  # It follows "Run on".
    arguments: Sequence[tuple[str, str]] = ()  # Its device and runner, by the names of their flags.

    def __init__(self, limits: RunLimits) -> None:
        self.limits = limits

    def prepare(self) -> None:  # noqa: B027
        """Get ready for a job that follows slow work: start what can go on meanwhile, and refuse what cannot work."""

    def require_any_job(self, purpose: str) -> None:
        if not self.runs_any_job:
            cause = f"{purpose} needs traced and untraced runs that take turns, which executor_runner cannot make"
            raise UsageError(option("runner"), cause, "Use etscope's own runner for this.")

    def check_options(self, options: OptionValues) -> None:  # noqa: B027
        """Refuse, early, any backend options that no program could use here."""

    @abstractmethod
    def run(self, job: Job, scratch: Path) -> Outcome:
        """Make the job's calls. Traces are written into `scratch`, an existing folder that the caller clears."""
