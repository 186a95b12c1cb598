"""The values that a trace logged: scalars from the trace itself, tensors from the debug buffer."""

from etscope.errors import Damage
from etscope.etdump.trace import Trace, ValueKind
from etscope.files.blob import Blob
from etscope.tensors import dtypes
from etscope.tensors.data import TensorData, dense_strides

LoggedValue = TensorData | int | float | bool | None


def logged_value(trace: Trace, row: int, buffer: Blob | None) -> LoggedValue:
    """Row `row` of `trace.debug`; None for a tensor whose bytes are not all in `buffer`."""
    debug = trace.debug
    kind, integer = debug.kind[row], int(debug.integer[row])
    if kind == ValueKind.NULL:
        return None
    if kind in (ValueKind.INT, ValueKind.BOOL):
        return integer if kind == ValueKind.INT else bool(integer)
    if kind in (ValueKind.FLOAT, ValueKind.DOUBLE):
        return float(debug.real[row])
    dtype, shape = dtypes.from_code(int(debug.dtype[row])), trace.shape(debug.sizes[row])
    if 0 in shape:
        return TensorData(dtype, shape, dense_strides(shape), memoryview(b""))
    if buffer is None or integer < 0:
        return None
    stored = buffer.data[integer : integer + trace.tensor_type(row).nbytes]
    if len(stored) < trace.tensor_type(row).nbytes:
        return None
    try:
        return TensorData(dtype, shape, trace.shape(debug.strides[row]) or dense_strides(shape), stored)
    except Damage:
        return None
