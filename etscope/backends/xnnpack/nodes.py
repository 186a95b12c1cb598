"""Each XNNPACK node on torch's kernels. A function takes the node's fields, then its inputs. Images are NHWC."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_Fields = dict[str, Any]

# Bits of a node's `flags`.
_TRANSPOSE_WEIGHTS = 0x1
_ALIGN_CORNERS = 0x8
_KEEP_DIMENSIONS = 0x40


def _nchw(image: Tensor) -> Tensor:
    return image.permute(0, 3, 1, 2)


def _nhwc(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1)


def _pair(fields: _Fields, name: str) -> tuple[int, int]:
    return fields[f"{name}_h"], fields[f"{name}_w"]


def _padded(fields: _Fields, image: Tensor, fill: float) -> Tensor:
    """Return the padded image as NCHW."""
    sides = [fields[f"pad_{side}"] for side in ("left", "right", "top", "bottom")]
    return functional.pad(_nchw(image), sides, value=fill) if any(sides) else _nchw(image)


def _fully_connected(fields: _Fields, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.linear(x, weight.T if fields["flags"] & _TRANSPOSE_WEIGHTS else weight, bias)


def _convolve(fields: _Fields, x: Tensor, weight: Tensor, bias: Tensor | None, groups: int) -> Tensor:
    padding = fields["pad_top"], fields["pad_left"]
    if padding == (fields["pad_bottom"], fields["pad_right"]):
        image = _nchw(x)
    else:  # Torch's convolution pads opposite sides alike.
        image = _padded(fields, x, 0)
        padding = 0, 0
    stride = _pair(fields, "stride")
    dilation = _pair(fields, "dilation")
    return _nhwc(functional.conv2d(image, weight, bias, stride, padding, dilation, groups))


def _convolution(fields: _Fields, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _convolve(fields, x, _nchw(weight), bias, fields["groups"])


def _depthwise(fields: _Fields, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _convolve(fields, x, weight.permute(3, 0, 1, 2), bias, x.shape[3])


def _transposed_convolution(fields: _Fields, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    groups = fields["groups"]
    kernel = _nchw(weight).unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    result = functional.conv_transpose2d(
        _nchw(x),
        kernel,
        bias,
        stride=_pair(fields, "stride"),
        padding=(fields["pad_top"], fields["pad_left"]),
        output_padding=_pair(fields, "adjust"),
        groups=groups,
        dilation=_pair(fields, "dilation"),
    )
    return _nhwc(result)


def _max_pool(fields: _Fields, x: Tensor) -> Tensor:
    image = _padded(fields, x, -torch.inf)
    dilation = _pair(fields, "dilation")
    return _nhwc(functional.max_pool2d(image, _pair(fields, "kernel"), _pair(fields, "stride"), dilation=dilation))


def _average_pool(fields: _Fields, x: Tensor) -> Tensor:
    """Padding does not count towards the average."""

    def pooled(image: Tensor) -> Tensor:
        return functional.avg_pool2d(_padded(fields, image, 0), _pair(fields, "kernel"), _pair(fields, "stride"))

    share_of_window_in_image = pooled(torch.ones_like(x[:1, :, :, :1]))
    return _nhwc(pooled(x) / share_of_window_in_image)


def _argmax_pool(fields: _Fields, x: Tensor) -> tuple[Tensor, Tensor]:
    """The index counts within the window, column by column."""
    height, width = _pair(fields, "kernel")
    windows = _padded(fields, x, -torch.inf).unfold(2, height, height).unfold(3, width, width)
    values, indices = windows.transpose(-1, -2).flatten(-2).max(-1)
    return _nhwc(values), _nhwc(indices)


def _resize(fields: _Fields, x: Tensor) -> Tensor:
    size = fields["height"], fields["width"]
    aligned = bool(fields["flags"] & _ALIGN_CORNERS)
    return _nhwc(functional.interpolate(_nchw(x), size, mode="bilinear", align_corners=aligned))


def _pad(fields: _Fields, x: Tensor) -> Tensor:
    sides: list[int] = []
    for before, after in zip(fields["before"], fields["after"], strict=True):
        sides = [before, after, *sides]  # Torch lists the last dimension first.
    return functional.pad(x, sides, value=fields["fill"])


def _slice(fields: _Fields, x: Tensor) -> Tensor:
    """A size of 0 means all that is left."""
    extents = zip(fields["offsets"], fields["sizes"], strict=True)
    slices = [slice(start, start + size if size else None) for start, size in extents]
    return x[tuple(slices)]


def _reshape(fields: _Fields, x: Tensor) -> Tensor:
    """A size of 0 is worked out from the others."""
    return x.reshape([size or -1 for size in fields["shape"]])


def _matrix_multiply(fields: _Fields, a: Tensor, b: Tensor) -> Tensor:
    return a @ (b.mT if fields["flags"] & _TRANSPOSE_WEIGHTS else b)


def _without_fields(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda _, *inputs: function(*inputs)


_ELEMENTWISE: dict[str, Any] = {
    "Add": torch.add, "Subtract": torch.sub, "Multiply": torch.mul, "Div": torch.div, "Minimum": torch.minimum,
    "Maximum": torch.maximum, "Sigmoid": torch.sigmoid, "Floor": torch.floor, "Ceiling": torch.ceil,
    "SquareRoot": torch.sqrt, "ReciprocalSquareRoot": torch.rsqrt, "Square": torch.square, "Negate": torch.neg,
    "Abs": torch.abs, "Log": torch.log, "Exp": torch.exp, "Tanh": torch.tanh, "Sin": torch.sin, "Cos": torch.cos,
    "Gelu": functional.gelu, "ApproxGelu": partial(functional.gelu, approximate="tanh"),
    "Hardswish": functional.hardswish,
}  # fmt: skip

FUNCTIONS: dict[str, Any] = {
    **{kind: _without_fields(function) for kind, function in _ELEMENTWISE.items()},
    # Clamping and rounding are done for every node, and are all that these do.
    **dict.fromkeys(("Clamp", "Convert", "Copy"), _without_fields(lambda x: x)),
    **{f"Concatenate{count}": lambda fields, *parts: torch.cat(parts, fields["axis"]) for count in range(2, 6)},
    "FullyConnected": _fully_connected,
    "BatchMatrixMultiply": _matrix_multiply,
    "Conv2d": _convolution,
    "DepthwiseConv2d": _depthwise,
    "ConvTranspose2d": _transposed_convolution,
    "MaxPooling2d": _max_pool,
    "AvgPooling2d": _average_pool,
    "ArgMaxPooling2d": _argmax_pool,
    "GlobalAvgPooling2d": lambda fields, x: x.mean((-3, -2), keepdim=bool(fields["flags"] & _KEEP_DIMENSIONS)),
    "StaticResizeBilinear2D": _resize,
    "StaticConstantPad": _pad,
    "StaticSlice": _slice,
    "StaticTranspose": lambda fields, x: x.permute(fields["order"]),
    "StaticReshape": _reshape,
    "Softmax": lambda _, x: x.softmax(-1),
    "LeakyReLU": lambda fields, x: functional.leaky_relu(x, fields["slope"]),
    "ELU": lambda fields, x: functional.elu(x, fields["alpha"]),
    "PReLU": lambda _, x, slope: torch.where(x < 0, x * slope.reshape(-1), x),
}
