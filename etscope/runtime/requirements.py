"""Find all that a method needs, and report all that is missing in one error."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from etscope.extensions.extensions import Extensions
from etscope.program.failures import REFERENCE_RUNTIME, Failure, run_error
from etscope.program.model import KernelCall, Method, Tensor
from etscope.program.unknown import NEWER, unknown_parts
from etscope.runtime.delegates import Backend
from etscope.runtime.kernels import find_operator
from etscope.support.caller import for_caller, hint
from etscope.support.wording import listed

_WEIGHTS_NAMED = 3  # A missing file takes all the weights with it, and a few names are enough to tell which.


@dataclass(frozen=True)
class Requirements:
    operators: dict[str, Any]  # By full name.
    backends: dict[str, type[Backend]]  # By id.


def find_requirements(
    program_name: str, method: Method, named_data: Mapping[str, memoryview], extensions: Extensions
) -> Requirements:
    if unknown := unknown_parts(method):
        failure = Failure(runtime=REFERENCE_RUNTIME, method=method.name, reason=f"it has {listed(unknown)}")
        raise run_error(program_name, method, failure, NEWER)
    calls = {call.full_name: call for call in method.instructions if isinstance(call, KernelCall)}
    operators = {name: find_operator(call, extensions.operators) for name, call in calls.items()}
    backend_ids = [delegate.backend for delegate in method.delegates]
    backends: dict[str, Any] = {name: extensions.find("execution", name) for name in backend_ids}

    failure = Failure(
        runtime=REFERENCE_RUNTIME,
        method=method.name,
        missing_backends=_not_found(backends),
        missing_operators=_not_found(operators),
        missing_weights=_missing_weights(method, named_data),
    )
    remedies = []
    if failure.missing_backends:
        remedies.append(_backend_remedy())
    if failure.missing_operators:
        remedies.append(_operator_remedy())
    if failure.missing_weights:
        remedies.append(hint("Pass its .ptd files with {data}.", "They are in the program's .ptd files."))
    if remedies:
        raise run_error(program_name, method, failure, " ".join(remedies))
    return Requirements(operators, backends)


def _not_found(implementations: Mapping[str, Any]) -> list[str]:
    return [name for name, implementation in implementations.items() if implementation is None]


def _missing_weights(method: Method, named_data: Mapping[str, memoryview]) -> list[str]:
    external = [value.name for value in method.values if isinstance(value, Tensor) and value.external]
    missing = [name for name in external if name not in named_data]
    if len(missing) > _WEIGHTS_NAMED:
        return [*missing[:_WEIGHTS_NAMED], f"and {len(missing) - _WEIGHTS_NAMED} more"]
    return missing


def _backend_remedy() -> str:
    elsewhere = "Run it on a runtime that has the backend, or install a package that provides it."
    extend = for_caller(
        command=hint("Load a backend of your own with {extensions} MODULE."),
        python="Pass a backend of your own in `extensions=` (to `runtime.load`, in `backends=`).",
    )
    return f"{elsewhere} {extend}".rstrip()


def _operator_remedy() -> str:
    return for_caller(
        command=hint(
            "Load the module that registers your operators with {extensions} MODULE.",
            "Custom operators must be registered with torch.library.",
        ),
        python="Register custom operators with torch.library, "
        "or pass them in `extensions=` (to `runtime.load`, in `operators=`).",
    )
