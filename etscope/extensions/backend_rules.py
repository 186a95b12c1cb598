"""What both halves of a backend, lowering and execution, obey: they are final, and their options are declared."""

import inspect
from abc import ABC
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from etscope.errors import UsageError

OptionValues = Mapping[str, Mapping[str, Any]]  # {backend name: {option: value}}


class BackendBase(ABC):  # noqa: B024
    """A subclass that leaves nothing abstract cannot itself be subclassed."""

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        for base in cls.__bases__:
            if base is not BackendBase and issubclass(base, BackendBase) and not inspect.isabstract(base):
                raise TypeError(
                    f"{cls.__name__} cannot subclass {base.__name__}: backends are final. "
                    f"Subclass the abstract base, and call {base.__name__} where you need it."
                )


@dataclass(frozen=True)
class Option:
    """An option that a backend declares.

    Args:
        default: Its value unless one is given. A given value must be of the same type, or an int for a float.
        help: What it does, in a sentence.
        choices: The only values allowed; any, if empty.
        minimum: The least value allowed.
    """

    default: bool | int | float | str
    help: str = ""
    choices: tuple[Any, ...] = ()
    minimum: float | None = None

    def accepts(self, value: Any) -> bool:
        int_for_float = type(value) is int and type(self.default) is float
        if type(value) is not type(self.default) and not int_for_float:
            return False
        if self.choices and value not in self.choices:
            return False
        return self.minimum is None or value >= self.minimum

    def __str__(self) -> str:
        """What it accepts, such as `simple|profiling` or `int from 1`."""
        if self.choices:
            return "|".join(map(str, self.choices))
        kind = type(self.default).__name__
        return kind if self.minimum is None else f"{kind} from {self.minimum}"


def check_options(backend: str, declared: Mapping[str, Option], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults updated with `given`. Raises UsageError for what was not declared."""
    subject = f"backend {backend}"
    valid = ", ".join(f"{name} ({option})" for name, option in declared.items())
    remedy = f"Its options: {valid}." if valid else "It has no options."
    if not isinstance(given, Mapping):
        raise UsageError(subject, f"its options must be a dict, not {given!r}", remedy)
    for name, value in given.items():
        if name not in declared:
            raise UsageError(subject, f"there is no option {name}", remedy)
        if not declared[name].accepts(value):
            raise UsageError(subject, f"option {name} cannot be {value!r}", remedy)
    return {name: given.get(name, option.default) for name, option in declared.items()}
