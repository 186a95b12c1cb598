"""The slot of each field in an ETDump's tables, and the frame around them."""

from typing import NamedTuple

from etscope.etdump.trace import ValueKind

IDENTIFIER = b"ED00"
SIZE_PREFIX_BYTES = 4  # The C++ runtime starts the file with its size; the Python serializer does not.
NO_DELEGATE_NUMBER = -1
SHAPE_ITEM_BYTES = 8


class Root:
    VERSION = 0
    BLOCKS = 1


class RunData:
    NAME = 0
    BUNDLED_INPUT = 1
    ALLOCATORS = 2
    EVENTS = 3


class Allocator:
    NAME = 0


class EventWrapper:
    """An event has exactly one of these fields."""

    PROFILE = 0
    ALLOCATION = 1
    DEBUG = 2
    COUNT = 3


class DelegateId:
    """Profile events and debug events have these in the same slots."""

    NUMBER = 3
    NAME = 4


class ProfileEvent:
    NAME = 0
    CHAIN = 1
    INSTRUCTION = 2
    METADATA = 5
    START = 6
    END = 7


class AllocationEvent:
    ALLOCATOR = 0
    SIZE = 1


class DebugEvent:
    INSTRUCTION = 1
    VALUE = 2
    NAME = 5


class DebugValue:
    """A scalar's slot is in `SCALAR_FIELDS`."""

    KIND = 0
    TENSOR = 1
    TENSOR_LIST = 2
    IS_OUTPUT = 7


class ValueBox:
    """A table around one scalar, or around a list of tensors."""

    CONTENT = 0


class DebugTensor:
    DTYPE = 0
    SIZES = 1
    STRIDES = 2
    OFFSET = 3


class ScalarField(NamedTuple):
    slot: int  # In a Value; it points at a Box.
    dtype: str
    is_real: bool = False  # Whether DebugValues holds it in `real`, and not in `integer`.


SCALAR_FIELDS = {
    ValueKind.INT: ScalarField(3, "<i8"),
    ValueKind.FLOAT: ScalarField(4, "<f4", is_real=True),
    ValueKind.DOUBLE: ScalarField(5, "<f8", is_real=True),
    ValueKind.BOOL: ScalarField(6, "u1"),
}
