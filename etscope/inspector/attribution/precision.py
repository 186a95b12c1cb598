"""The number format that a method computes in."""

from etscope.accuracy.levels import Precision, coarsest, precision_of
from etscope.extensions.extensions import Extensions
from etscope.inspector.attribution.delegates import event_reader
from etscope.ops import kinds
from etscope.program.model import KernelCall, Method, Tensor


def precision_of_method(method: Method, extensions: Extensions) -> Precision:
    """Return the coarsest format that the method computes in, from the program alone."""
    dtypes = (value.dtype.name for value in method.values if isinstance(value, Tensor))
    calls = (call for call in method.instructions if isinstance(call, KernelCall))
    undelegated = precision_of(dtypes, is_quantized=any(call.operator in kinds.QUANTIZATION for call in calls))
    stated = (event_reader(delegate.backend, extensions).precision(delegate.payload) for delegate in method.delegates)
    return coarsest([undelegated, *map(Precision, filter(None, stated))])
