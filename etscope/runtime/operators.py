"""Find an operator by name. Names come from files, so only operators that touch nothing but tensors are found."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import torch

from etscope.runtime import quantized

UserOperators = Mapping[str, Callable[..., Any]]

_PRIVATE_BUT_SAFE = re.compile(
    r"_(softmax|log_softmax|safe_softmax|to_copy|adaptive_avg_pool[23]d|[cp]dist_forward|conj_physical|fft_[cr]2[cr]"
    r"|local_scalar_dense|upsample_\w+_aa|prelu_kernel|native_batch_norm_legit\w*|weight_norm_interface|linalg_\w+"
    r"|assert_tensor_metadata|assert_scalar|is_all_true|is_any_true|trilinear)"
)
_UNSAFE = re.compile(
    r"unsafe|sparse|nested|^(set_?|resize\w*|from_file|record_stream|pin_memory)$|cudnn|miopen|mkldnn|mps|fbgemm"
)
_PLAIN_TYPE = re.compile(r"((List|Optional)\[)*(Tensor|int|float|bool|number|complex|Device|Generator|SymBool)\]*")
_MODE_ARGUMENTS = frozenset(
    "approximate rounding_mode reduce mode padding side equation UPLO norm ord indexing assert_msg".split()
)
# Torch's own namespaces hold collectives, profiler hooks, compiler internals and file access.
_TORCH_NAMESPACES = re.compile(
    r"_.*|prims?|debug\w*|profiler|c10d\w*|inductor\w*|symm_mem|fsdp|mkl|mkldnn\w*|onednn|quantized|quantization|sparse"
    r"|static_runtime|export|higher_order|rngprims|streams|triton|cuda|onnx\w*|prepacked|xnnpack|flex_lib|torch\w*|aoti\w*"
    r"|ao|semi_structured|bucketing|device_mesh|dynamo\w*|test\w*|bc|tensorexpr|ipex\w*|mtia|xpu|mps|pippy|executorch_prim"
)

# These run as torch's view of the same name, which saves a copy.
VIEWS: dict[str, Callable[..., Any]] = {
    "view_copy": lambda self, size: self.reshape(size),
    "permute_copy": lambda self, dims: self.permute(dims),
    "expand_copy": lambda self, size, implicit=False: self.expand(size),
    "unsqueeze_copy": lambda self, dim: self.unsqueeze(dim),
    "alias_copy": lambda self: self,
    "detach_copy": lambda self: self,
    "t_copy": lambda self: self.t(),
    "select_copy": lambda self, dim, index: self.select(dim, index),
    "slice_copy": lambda self, dim=0, start=None, end=None, step=1: torch.ops.aten.slice.Tensor(
        self, dim, start, end, step
    ),
    # Programs and records describe dense tensors, whatever layout torch's kernels chose.
    "as_strided_copy": lambda self, size, stride, storage_offset=None: self.clone(
        memory_format=torch.contiguous_format
    ).as_strided(size, stride, storage_offset),
}


def torch_operator(namespace: str, name: str, overload: str) -> Any | None:
    """An ATen operator, or one that the application registered with `torch.library`."""
    if not all(part.isidentifier() and part.isascii() for part in (namespace, name, overload or "default")):
        return None
    if namespace == "aten":
        if _UNSAFE.search(name) or (
            name.startswith("_") and not _PRIVATE_BUT_SAFE.fullmatch(name) and not name.endswith("__")
        ):
            return None
    elif _TORCH_NAMESPACES.fullmatch(namespace):
        return None
    suffix = "" if overload in ("", "default") else f".{overload}"
    if not torch._C._dispatch_has_kernel(
        f"{namespace}::{name}{suffix}"
    ):  # TorchScript's built-ins, such as save, have none.
        return None
    operator = getattr(getattr(getattr(torch.ops, namespace), name, None), overload or "default", None)
    if not isinstance(operator, torch._ops.OpOverload):
        return None
    plain = (
        _PLAIN_TYPE.fullmatch(str(each.type)) or each.name in _MODE_ARGUMENTS for each in operator._schema.arguments
    )
    return operator if namespace != "aten" or all(plain) else None


def python_operator(namespace: str, name: str, overload: str, user: UserOperators) -> Callable[..., Any] | None:
    """An operator that takes its inputs and returns its outputs: the application's, or one of ExecuTorch's own."""
    qualified = f"{namespace}::{name}"
    if function := user.get(f"{qualified}.{overload}") or user.get(qualified):
        return function
    if namespace == "aten" and overload not in ("dtype", "dtype_out"):
        return VIEWS.get(name)
    return quantized.OPERATORS.get(qualified)
