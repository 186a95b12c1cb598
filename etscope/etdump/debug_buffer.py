"""The values that a trace logged: scalars from the trace itself, tensors from the debug buffer."""

from math import prod

from etscope.errors import Damage
from etscope.etdump.trace import Trace, ValueKind
from etscope.files.blob import Blob
from etscope.tensors import dtypes
from etscope.tensors.data import TensorData, dense_strides

LoggedValue = TensorData | int | float | bool | None


def logged_value(trace: Trace, row: int, buffer: Blob | None) -> LoggedValue:
    """Return the value in a row of `trace.debug`, or None for a tensor whose bytes are not all in `buffer`."""
    kind = trace.debug.kind[row]
    if kind == ValueKind.NULL:
        return None
    if kind == ValueKind.INT:
        return int(trace.debug.integer[row])
    if kind == ValueKind.BOOL:
        return bool(trace.debug.integer[row])
    if kind in (ValueKind.FLOAT, ValueKind.DOUBLE):
        return float(trace.debug.real[row])
    dtype = dtypes.from_code(int(trace.debug.dtype[row]))
    shape = trace.shape(trace.debug.sizes[row])
    if 0 in shape:
        return TensorData(dtype=dtype, shape=shape, strides=dense_strides(shape), data=memoryview(b""))
    offset = int(trace.debug.integer[row])
    size = prod(shape) * dtype.itemsize
    if buffer is None or offset < 0 or offset + size > len(buffer.data):
        return None
    strides = trace.shape(trace.debug.strides[row]) or dense_strides(shape)
    try:
        return TensorData(dtype=dtype, shape=shape, strides=strides, data=buffer.data[offset : offset + size])
    except Damage:  # Its strides reach past the bytes that were logged.
        return None
