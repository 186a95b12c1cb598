"""A program as plain data. Instructions refer to values by their index in the method's table.

What was read from a file has its `table`, so that a rewritten program keeps the fields that are not modelled here.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from etscope.flatbuffer.layout import Table
from etscope.ops import kinds
from etscope.ops.names import OpName
from etscope.tensors.data import TensorData, TensorType, dense_strides
from etscope.tensors.dtypes import DType

NO_VALUE = -1  # Stands for None in a list of optional tensors.


def _table() -> Any:
    return field(default_factory=dict, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Placement:
    """Where the memory plan puts a tensor."""

    arena: int
    offset: int


@dataclass(eq=False)
class Tensor:
    dtype: DType
    shape: tuple[int, ...]  # Upper bounds if dynamic.
    dim_order: tuple[int, ...]
    dynamic: bool = False
    placement: Placement | None = None
    data: memoryview | None = None  # A constant, or with a placement the first contents of a mutable buffer.
    name: str = ""
    external: bool = False  # Its data is in a .ptd file, under `name`.
    table: Table = _table()

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype.name, self.shape, self.dynamic)

    @property
    def is_constant(self) -> bool:
        return self.placement is None and (self.data is not None or self.external)

    @property
    def is_contiguous(self) -> bool:
        """Whether its dimensions lie in memory in their own order, as opposed to channels-last or the like."""
        return self.dim_order == tuple(range(len(self.shape)))

    def over(self, data: memoryview) -> TensorData:
        """This tensor, with `data` as its bytes."""
        strides = dense_strides(self.shape, self.dim_order)
        return TensorData(dtype=self.dtype, shape=self.shape, strides=strides, data=data)


@dataclass(frozen=True)
class ValueList:
    """A list of other values."""

    kind: Literal["ints", "tensors", "optional_tensors"]
    items: tuple[int, ...]

    @property
    def present_items(self) -> list[int]:
        return [index for index in self.items if index != NO_VALUE]


@dataclass(frozen=True)
class LiteralList:
    kind: Literal["floats", "bools"]
    items: tuple[float, ...]


@dataclass(frozen=True)
class Unknown:
    """A value or an instruction of a kind that is newer than etscope."""

    kind: str  # Such as "type 12".
    table: Table = _table()


Value = Tensor | ValueList | LiteralList | Unknown | int | float | bool | str | None


@dataclass(frozen=True)
class KernelCall:
    """`args` follows the operator's schema and ends with what it returns."""

    name: str  # "aten::add"
    overload: str  # "out"
    args: tuple[int, ...]
    table: Table = _table()

    @property
    def full_name(self) -> str:
        return f"{self.name}.{self.overload}" if self.overload else self.name

    @property
    def op(self) -> str:
        return self.operator.name

    @property
    def operator(self) -> OpName:
        return OpName.parse(self.name)

    @property
    def is_primitive(self) -> bool:
        """Whether it is bookkeeping on sizes and views, which the runtime does itself."""
        return self.operator in kinds.PRIMITIVES


@dataclass(frozen=True)
class DelegateCall:
    """`args` is the inputs followed by the outputs."""

    delegate: int
    args: tuple[int, ...]
    scratch: tuple[int, ...] = ()  # Its planned working space. A file lists it apart; here each is a uint8 tensor.
    table: Table = _table()


@dataclass(frozen=True)
class Move:
    source: int
    target: int
    table: Table = _table()


@dataclass(frozen=True)
class JumpIfFalse:
    condition: int
    destination: int
    table: Table = _table()


@dataclass(frozen=True)
class Free:
    value: int
    table: Table = _table()


Instruction = KernelCall | DelegateCall | Move | JumpIfFalse | Free | Unknown


@dataclass(eq=False)
class Delegate:
    backend: str
    payload: memoryview
    compile_specs: dict[str, bytes] = field(default_factory=dict)
    table: Table = _table()


@dataclass(eq=False)
class Method:
    name: str
    values: list[Value] = field(default_factory=list)
    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()
    instructions: list[Instruction] = field(default_factory=list)
    delegates: list[Delegate] = field(default_factory=list)
    arena_sizes: tuple[int, ...] = (0,)  # Arena 0 is reserved and empty.
    table: Table = _table()

    @property
    def is_from_etscope(self) -> bool:
        """ExecuTorch's exporter stores how the inputs are nested, and etscope's does not."""
        return not (self.table.get("structure") or {}).get("inputs")

    def describe(self, index: int) -> str:
        """A value's type, in words."""
        value = self.values[index]
        if isinstance(value, Tensor):
            return str(value.type)
        if isinstance(value, ValueList | LiteralList | Unknown):
            return value.kind
        return type(value).__name__


@dataclass(eq=False)
class Program:
    name: str
    methods: dict[str, Method]
    named_data: dict[str, memoryview] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)  # The parts of the file that it was read from, in bytes.
    table: Table = _table()

    @property
    def working_methods(self) -> list[str]:
        """The methods that have instructions. The others only return constants, such as a language model's settings."""
        return [name for name, method in self.methods.items() if method.instructions]
