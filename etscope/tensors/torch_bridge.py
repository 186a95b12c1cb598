"""Convert TensorData to torch tensors and back."""

import warnings

import torch

from etscope.errors import UsageError
from etscope.files.mapping import require_unchanged
from etscope.tensors.data import TensorData, dense_strides, extent
from etscope.tensors.dtypes import BY_NAME, DType, plain_name

_WIDEST_ALIGNMENT = 8  # A complex128 is two doubles.
# A dimension of size 1 never uses its stride, so a file may hold one that is too large for torch.
_MAX_UNUSED_STRIDE = 1 << 40


def torch_dtype(dtype: DType | str) -> torch.dtype:
    return getattr(torch, plain_name(str(dtype)))


def dtype_of(dtype: torch.dtype) -> DType:
    name = str(dtype).removeprefix("torch.")
    if name not in BY_NAME:
        raise UsageError(dtype, "ExecuTorch's formats have no such type", "Convert the tensor to another dtype.")
    return BY_NAME[name]


def over_bytes(data: memoryview, dtype: torch.dtype) -> torch.Tensor:
    """A flat tensor that shares `data` unless that is misaligned."""
    count = len(data) // dtype.itemsize
    if not count:
        return torch.empty(0, dtype=dtype)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given buffer is not writable")
        flat = torch.frombuffer(data, dtype=dtype, count=count)
        if flat.data_ptr() % min(dtype.itemsize, _WIDEST_ALIGNMENT):
            return torch.frombuffer(bytearray(data), dtype=dtype, count=count)
    return flat


def to_torch(tensor: TensorData) -> torch.Tensor:
    """Return a view, which must not be written to."""
    require_unchanged(tensor.data)
    dtype = torch_dtype(tensor.dtype)
    if 0 in tensor.shape:
        return torch.empty(tensor.shape, dtype=dtype)
    strides = [
        stride if size > 1 else min(stride, _MAX_UNUSED_STRIDE)
        for size, stride in zip(tensor.shape, tensor.strides, strict=True)
    ]
    size_in_bytes = extent(tensor.shape, tensor.strides) * dtype.itemsize
    return over_bytes(tensor.data[:size_in_bytes], dtype).as_strided(tensor.shape, strides)


def from_torch(tensor: torch.Tensor) -> TensorData:
    """Wrap a tensor, without a copy if it is contiguous."""
    shape = tuple(tensor.shape)
    return TensorData(dtype=dtype_of(tensor.dtype), shape=shape, strides=dense_strides(shape), data=_bytes_of(tensor))


def _bytes_of(tensor: torch.Tensor) -> memoryview:
    if not tensor.numel():
        return memoryview(b"")
    dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    # Not `flatten`: a lone element counts as contiguous with any stride, and a view as bytes needs a stride of 1.
    flat = dense.as_strided((dense.numel(),), (1,))
    return flat.view(torch.uint8).numpy().data
