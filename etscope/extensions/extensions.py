"""A user's own operators and backends, as one value for all that lowers, runs or replays a program."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from etscope.errors import UsageError
from etscope.extensions import registry
from etscope.extensions.registry import Part

_PARTS = ("lowering", "execution", "events")


@dataclass(frozen=True)
class Extensions:
    """Operators and backends that neither etscope nor an entry point provides.

    Args:
        operators: Functions from inputs to outputs, by names such as "mylib::scale". Those that are registered
            with `torch.library` are found without this.
        backends: `Lowering`, `Backend` and `EventReader` classes.
    """

    operators: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    backends: Iterable[type] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "backends", tuple(dict.fromkeys(self.backends)))
        for backend in self.backends:
            if not _is_backend_part(backend):
                cause = f"{backend!r} is not a Lowering, Backend or EventReader class with an `id`"
                raise UsageError("backends", cause, "Pass the class itself, not an instance.")
            if getattr(backend, "part", None) != "events" and not hasattr(backend, "name"):
                remedy = 'Give the class the short one that users type, as in name = "mine".'
                raise UsageError("backends", f"{backend.__name__} has no `name`", remedy)

    @classmethod
    def of_module(cls, module: ModuleType) -> "Extensions":
        """The backend classes and Extensions that a module holds."""
        members = list(vars(module).values())
        extensions = cls(backends=[member for member in members if _is_backend_part(member)])
        for member in members:
            if isinstance(member, Extensions):
                extensions += member
        return extensions

    def __add__(self, other: "Extensions") -> "Extensions":
        return Extensions({**self.operators, **other.operators}, (*self.backends, *other.backends))

    def find(self, part: Part, name: str) -> Any | None:
        """The class for one part of a backend: the user's, or else a built-in or installed one."""
        return self._by_name(part).get(name) or registry.find(part, name)

    def names(self, part: Part) -> list[str]:
        return list(dict.fromkeys([*registry.names(part), *self._by_name(part)]))

    def _by_name(self, part: Part) -> dict[str, type]:
        """Lowerings go by the name that users type, and the rest by the id that programs store."""
        backends: Iterable[Any] = self.backends
        key = "name" if part == "lowering" else "id"
        return {getattr(backend, key): backend for backend in backends if backend.part == part}


NO_EXTENSIONS = Extensions()


def _is_backend_part(value: Any) -> bool:
    return isinstance(value, type) and getattr(value, "part", None) in _PARTS and hasattr(value, "id")
