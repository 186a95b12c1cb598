"""The number format of a weight or an input, as the payload stores it and as the record describes it."""

from dataclasses import dataclass

from etscope.backends.xnnpack.payload import PayloadValue
from etscope.etrecord.graph import Graph, Node, Ref
from etscope.ops import kinds

_INT4_RANGE = range(-8, 8)
_MAX_HOPS = 4  # A value may be transposed, reshaped and expanded on its way from being dequantized.


@dataclass(frozen=True, kw_only=True)
class WeightFormat:
    bits: int | None = None  # None for floats, of any width.
    scales: str = ""  # What shares a scale.

    def __str__(self) -> str:
        return "float weights" if self.bits is None else f"int{self.bits} weights with a scale per {self.scales}"


def stored_weight_format(weight: PayloadValue) -> WeightFormat:
    if weight.scheme is None:
        return WeightFormat()
    if weight.scheme == "tensor":
        return WeightFormat(bits=8, scales="tensor")
    bits = 4 if weight.type.dtype == "int4" else 8
    return WeightFormat(bits=bits, scales=_scales(weight.quantization.get("group_size"), weight.shape))


def recorded_weight_format(name: str, graph: Graph) -> WeightFormat | None:
    """Return None if the record does not settle it."""
    dequantizer = _dequantizer(name, graph)
    if dequantizer is None:
        return WeightFormat()
    if dequantizer.op == "dequantize_per_tensor":
        return WeightFormat(bits=8, scales="tensor")  # XNNPACK has nothing narrower with one scale.
    low = dequantizer.argument("quant_min")
    high = dequantizer.argument("quant_max")
    types = graph.types_of(dequantizer.inputs[:2])
    if not isinstance(low, int) or not isinstance(high, int) or len(types) < 2:
        return None
    weight, scales = types
    if scales.numel < 2:  # One channel, which may be stored either way.
        return None
    bits = 4 if low in _INT4_RANGE and high in _INT4_RANGE else 8
    group_size = None if dequantizer.op == "dequantize_per_channel" else weight.numel // scales.numel
    return WeightFormat(bits=bits, scales=_scales(group_size, weight.shape))


def stored_input_format(value: PayloadValue) -> str | None:
    """Return None for floats, which prove nothing: the compiler dequantizes for an op with no int8 kernel."""
    if value.scheme is None or value.constant:
        return None
    return "dynamic int8" if value.scheme == "dynamic" else "static int8"


def recorded_input_format(name: str, graph: Graph) -> str | None:
    """Return None for floats, which the compiler may still quantize, as it does after a padding."""
    dequantizer = _dequantizer(name, graph)
    scale = dequantizer.argument("scale") if dequantizer else None
    if scale is None:
        return None
    is_computed = isinstance(scale, Ref) and scale.name not in graph.constants
    return "dynamic int8" if is_computed else "static int8"


def _scales(group_size: int | None, shape: tuple[int, ...]) -> str:
    """A group as long as its row is a channel."""
    if group_size and len(shape) == 2 and group_size != shape[1]:
        return f"group of {group_size}"
    return "channel"


def _dequantizer(name: str, graph: Graph) -> Node | None:
    """Return the node that dequantized a value, which may since have been copied into another shape."""
    for _ in range(_MAX_HOPS):
        maker = graph.producers.get(name)
        if maker is None or maker.operator in kinds.DEQUANTIZE:
            return maker
        if maker.operator not in kinds.COPIES or not maker.inputs:
            return None
        name = maker.inputs[0]
    return None
