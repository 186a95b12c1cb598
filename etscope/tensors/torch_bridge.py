"""TensorData to torch and back."""

import warnings

import torch

from etscope.errors import UsageError
from etscope.tensors.data import TensorData, dense_strides, extent
from etscope.tensors.dtypes import BY_NAME, DType


def torch_dtype(dtype: DType | str) -> torch.dtype:
    name = str(dtype)
    return getattr(torch, {"qint8": "int8", "qint32": "int32"}.get(name, "uint8" if name.startswith("quint") else name))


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
        if flat.data_ptr() % min(dtype.itemsize, 8):
            return torch.frombuffer(bytearray(data), dtype=dtype, count=count)
    return flat


def to_torch(tensor: TensorData) -> torch.Tensor:
    """A view for reading only."""
    dtype = torch_dtype(tensor.dtype)
    if 0 in tensor.shape:
        return torch.empty(tensor.shape, dtype=dtype)
    strides = [
        stride if size > 1 else min(stride, 1 << 40) for size, stride in zip(tensor.shape, tensor.strides, strict=True)
    ]
    return over_bytes(tensor.data[: extent(tensor.shape, tensor.strides) * dtype.itemsize], dtype).as_strided(
        tensor.shape, strides
    )


def from_torch(tensor: torch.Tensor) -> TensorData:
    """Shares a contiguous tensor's memory."""
    dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    data = dense.as_strided((dense.numel(),), (1,)).view(torch.uint8).numpy().data if dense.numel() else memoryview(b"")
    return TensorData(dtype_of(tensor.dtype), tuple(tensor.shape), dense_strides(tensor.shape), data)
