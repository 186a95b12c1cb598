"""What both halves of a backend, lowering and execution, obey: they are final, and their options are declared."""

import inspect
from abc import ABC
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from etscope.errors import UsageError

OptionValues = Mapping[str, Mapping[str, Any]]  # {backend name: {option: value}}


class Final(ABC):  # noqa: B024
    """A subclass that leaves nothing abstract cannot itself be subclassed."""

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        for base in cls.__bases__:
            if base is not Final and issubclass(base, Final) and not inspect.isabstract(base):
                raise TypeError(
                    f"{cls.__name__} cannot subclass {base.__name__}: backends are final. "
                    f"Subclass the abstract base, and call {base.__name__} where you need it."
                )


@dataclass(frozen=True)
class Option:
    """A backend's option. Its type is that of its default."""

    default: bool | int | float | str
    help: str = ""
    choices: tuple[Any, ...] = ()
    minimum: float | None = None

    def accepts(self, value: Any) -> bool:
        right_type = type(value) is type(self.default) or (type(value) is int and type(self.default) is float)
        return (
            right_type
            and (not self.choices or value in self.choices)
            and (self.minimum is None or value >= self.minimum)
        )

    def __str__(self) -> str:
        bound = "" if self.minimum is None else f" from {self.minimum}"
        return "|".join(map(str, self.choices)) or type(self.default).__name__ + bound


def check_options(backend: str, declared: Mapping[str, Option], given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` over the defaults, as a new dict."""
    valid = ", ".join(f"{name} ({option})" for name, option in declared.items())
    remedy = f"Its options: {valid}." if valid else "It has no options."
    if not isinstance(given, Mapping):
        raise UsageError(f"backend {backend}", f"its options must be a dict, not {given!r}", remedy)
    for name, value in given.items():
        if name not in declared:
            raise UsageError(f"backend {backend}", f"there is no option {name}", remedy)
        if not declared[name].accepts(value):
            raise UsageError(f"backend {backend}", f"option {name} cannot be {value!r}", remedy)
    return {name: given.get(name, option.default) for name, option in declared.items()}
