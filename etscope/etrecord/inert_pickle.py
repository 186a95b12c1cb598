"""Read a pickle without running it.

A pickle is a list of instructions. Those that would import or call something are written down as `Name` and `Call`
values here, and nothing is ever imported or called.
"""

import pickletools
import warnings
from dataclasses import dataclass, field
from typing import Any

from etscope.errors import Damage
from etscope.files.blob import BlobReader

MAX_INSTRUCTIONS = 5_000_000  # Each may make an object, so this bounds the memory that a file can ask for.


@dataclass(frozen=True)
class PickledGlobal:
    """A class or function that was not imported."""

    dotted: str


@dataclass(eq=False)
class PickledDict:
    """A dict as a list of pairs: hashing a deeply nested key would overflow the C stack."""

    pairs: list[tuple[Any, Any]] = field(default_factory=list)


@dataclass(eq=False, kw_only=True)
class PickledCall(PickledDict):
    """A call that was not made. Items may be set on its result, as on an OrderedDict."""

    function: Any
    arguments: Any
    state: Any = None


@dataclass(eq=False)
class PersistentId:
    """Something that the pickle's writer stored elsewhere, such as a tensor's storage."""

    key: Any


_LITERALS = frozenset(
    "INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT STRING BINSTRING SHORT_BINSTRING UNICODE BINUNICODE "
    "SHORT_BINUNICODE BINUNICODE8 BINBYTES SHORT_BINBYTES BINBYTES8 BYTEARRAY8".split()
)
_SINGLETONS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_SHORT_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_FRAMING = ("PROTO", "FRAME", "STOP")


def read_pickle(stream: BlobReader) -> Any:
    """Read the next pickle in `stream`. Raises Damage."""
    machine = _PickleMachine()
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


class _PickleMachine:
    """Pickle's stack machine, with only the instructions that saved tensors use."""

    def __init__(self) -> None:
        self.stack: list[Any] = []  # What lies above the latest mark.
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def step(self, opcode: str, argument: Any) -> None:
        if opcode in _LITERALS:
            self.stack.append(argument)
        elif opcode in ("BINPUT", "LONG_BINPUT", "PUT", "MEMOIZE"):
            key = len(self._memo) if opcode == "MEMOIZE" else argument
            self._memo[key] = self.stack[-1]
        elif opcode in ("BINGET", "LONG_BINGET", "GET"):
            self.stack.append(self._memo[argument])
        elif opcode == "MARK":
            self._below_marks.append(self.stack)
            self.stack = []
        elif opcode in ("APPEND", "APPENDS", "ADDITEMS", "SETITEM", "SETITEMS", "BUILD"):
            self._fill_in(opcode)
        elif opcode not in _FRAMING:
            value = self._make(opcode, argument)  # This comes first, since it may replace `self.stack`.
            self.stack.append(value)

    def _fill_in(self, opcode: str) -> None:
        """Move items from the stack into the object below them."""
        if opcode == "BUILD":
            state = self.stack.pop()
            self.stack[-1].state = state
        elif opcode in ("SETITEM", "SETITEMS"):
            items = self._pop(2) if opcode == "SETITEM" else self._pop_to_mark()
            self.stack[-1].pairs.extend(zip(items[::2], items[1::2], strict=True))
        else:
            items = self._pop(1) if opcode == "APPEND" else self._pop_to_mark()
            self.stack[-1].extend(items)

    def _make(self, opcode: str, argument: Any) -> Any:
        if opcode in _SINGLETONS:
            return _SINGLETONS[opcode]
        if opcode in _SHORT_TUPLES:
            return tuple(self._pop(_SHORT_TUPLES[opcode]))
        if opcode == "TUPLE":
            return tuple(self._pop_to_mark())
        if opcode in ("EMPTY_LIST", "EMPTY_SET"):
            return []
        if opcode == "EMPTY_DICT":
            return PickledDict()
        # The rest would import or call something, so they are only written down.
        if opcode == "GLOBAL":
            return PickledGlobal(argument.replace(" ", "."))
        if opcode == "STACK_GLOBAL":
            return PickledGlobal(".".join(self._pop(2)))
        if opcode in ("REDUCE", "NEWOBJ"):
            function, arguments = self._pop(2)
            return PickledCall(function=function, arguments=arguments)
        if opcode == "BINPERSID":
            return PersistentId(self.stack.pop())
        raise Damage(f"a pickle uses the instruction {opcode}, which saved tensors do not")

    def _pop(self, count: int) -> list[Any]:
        """Pop the top items, and return them in the order that they were pushed."""
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        items = self.stack
        self.stack = self._below_marks.pop()
        return items
