"""Read a pickle without running it.

A pickle is a list of instructions. Those that would import or call something are written down as `Name` and `Call`
values here, and nothing is ever imported or called.
"""

import pickletools
import warnings
from dataclasses import dataclass
from typing import Any

from etscope.errors import Damage
from etscope.files.blob import BlobReader

MAX_INSTRUCTIONS = 5_000_000


@dataclass(frozen=True)
class Name:
    dotted: str


@dataclass(eq=False)
class Mapping:
    """A dict as a list of pairs: hashing a deeply nested key would overflow the C stack."""

    pairs: list[tuple[Any, Any]]


@dataclass(eq=False)
class Call(Mapping):
    function: Any
    arguments: Any
    state: Any = None


@dataclass(eq=False)
class External:
    """Something that the pickle's writer stored elsewhere, such as a tensor's storage."""

    key: Any


_LITERALS = frozenset(
    "INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT STRING BINSTRING SHORT_BINSTRING UNICODE BINUNICODE "
    "SHORT_BINUNICODE BINUNICODE8 BINBYTES SHORT_BINBYTES BINBYTES8 BYTEARRAY8".split()
)
_SINGLETONS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


def read_pickle(stream: BlobReader) -> Any:
    """The next pickle in `stream`."""
    machine = _Machine()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):  # type: ignore[arg-type]
                if count > MAX_INSTRUCTIONS:
                    raise Damage(f"a pickle has more than {MAX_INSTRUCTIONS:,} instructions")
                machine.step(opcode.name, argument)
        return machine.stack.pop()
    except Damage:
        raise
    except (ValueError, LookupError, AttributeError, TypeError, OverflowError) as error:
        raise Damage(f"its saved tensors are not a valid pickle ({error})") from None


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._outer: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        items, self.stack = self.stack, self._outer.pop()
        return items

    def step(self, opcode: str, argument: Any) -> None:
        if opcode in _LITERALS:
            self.stack.append(argument)
        elif opcode in _SINGLETONS:
            self.stack.append(_SINGLETONS[opcode])
        elif opcode in ("BINPUT", "LONG_BINPUT", "PUT", "MEMOIZE"):
            self._memo[len(self._memo) if argument is None else argument] = self.stack[-1]
        elif opcode in ("BINGET", "LONG_BINGET", "GET"):
            self.stack.append(self._memo[argument])
        elif opcode == "MARK":
            self._outer.append(self.stack)
            self.stack = []
        elif opcode in ("APPEND", "APPENDS", "ADDITEMS"):
            items = self._pop(1) if opcode == "APPEND" else self._pop_to_mark()
            self.stack[-1].extend(items)
        elif opcode in ("SETITEM", "SETITEMS"):
            items = self._pop(2) if opcode == "SETITEM" else self._pop_to_mark()
            self.stack[-1].pairs.extend(zip(items[::2], items[1::2], strict=True))
        elif opcode == "BUILD":
            state = self.stack.pop()
            self.stack[-1].state = state
        elif opcode not in ("PROTO", "FRAME", "STOP"):
            made = self._make(opcode, argument)
            self.stack.append(made)

    def _make(self, opcode: str, argument: Any) -> Any:
        if opcode.startswith("TUPLE"):
            return tuple(self._pop_to_mark() if opcode == "TUPLE" else self._pop(int(opcode[-1])))
        if opcode in ("EMPTY_LIST", "EMPTY_SET"):
            return []
        if opcode == "EMPTY_DICT":
            return Mapping([])
        if opcode == "GLOBAL":
            return Name(argument.replace(" ", "."))
        if opcode == "STACK_GLOBAL":
            return Name(".".join(self._pop(2)))
        if opcode in ("REDUCE", "NEWOBJ"):
            return Call([], *self._pop(2))
        if opcode == "BINPERSID":
            return External(self.stack.pop())
        raise Damage(f"a pickle uses the instruction {opcode}, which saved tensors do not")
