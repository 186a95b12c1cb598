"""Why a method did not load or run, as data: any runtime can report it, and whoever has the record can name layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from etscope.errors import ExecutionError
from etscope.program.model import DelegateCall, KernelCall, Method

REFERENCE_RUNTIME = "the reference runtime"
LayerNamer = Callable[[Sequence[int]], str]  # From instructions to their layers in words; empty if they are unknown.


@dataclass(frozen=True, kw_only=True)
class Failure:
    runtime: str  # As a sentence names it: "the reference runtime".
    method: str | None = None  # None if the program itself did not load.
    instruction: int | None = None
    reason: str = ""  # In the runtime's own words.
    missing_backends: Sequence[str] = ()
    missing_operators: Sequence[str] = ()  # By full name, such as "aten::add.out".
    missing_weights: Sequence[str] = ()

    def in_words(self, method: Method | None, layers: LayerNamer = lambda _: "") -> str:
        """`method` is the one that failed, as the program has it."""
        if method is None:
            return f"{self.runtime} failed: {self.reason}"
        if lacking := self._lacking(method, layers):
            return f"method {method.name} needs what {self.runtime} lacks: {lacking}"
        if self.instruction is None or self.instruction >= len(method.instructions):
            return f"method {method.name} failed: {self.reason}"
        what = f"instruction {self.instruction} of {method.name} ({describe_instruction(method, self.instruction)})"
        where = layers([self.instruction])
        return f"{what} failed in {where}: {self.reason}" if where else f"{what} failed: {self.reason}"

    def _lacking(self, method: Method, layers: LayerNamer) -> str:
        def with_layers(name: str) -> str:
            where = layers(instructions_that_call(method, name))
            return f"{name} [in {where}]" if where else name

        by_kind = {
            "backends": [with_layers(name) for name in self.missing_backends],
            "operators": [with_layers(name) for name in self.missing_operators],
            "external weights": self.missing_weights,
        }
        return "; ".join(f"{kind} {', '.join(names)}" for kind, names in by_kind.items() if names)


class RunError(ExecutionError):
    """An ExecutionError that keeps its `failure`, so that it can be said again with layers."""

    failure: Failure

    def reworded(self, *, cause: str | None = None, remedy: str | None = None) -> "RunError":
        error = RunError(self.subject, cause or self.cause, remedy or self.remedy)
        error.failure = self.failure
        return error


def run_error(program_name: str, method: Method | None, failure: Failure, remedy: str) -> RunError:
    error = RunError(program_name, failure.in_words(method), remedy)
    error.failure = failure
    return error


def describe_instruction(method: Method, number: int) -> str:
    """Name an instruction by its operator's full name, its backend, or else its kind."""
    instruction = method.instructions[number]
    if isinstance(instruction, DelegateCall):
        return method.delegates[instruction.delegate].backend
    return instruction.full_name if isinstance(instruction, KernelCall) else type(instruction).__name__


def instructions_that_call(method: Method, name: str) -> list[int]:
    """`name` is an operator's or a backend's."""
    return [number for number in range(len(method.instructions)) if describe_instruction(method, number) == name]
