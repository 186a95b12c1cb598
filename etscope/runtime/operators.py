"""Find an operator by name.

Names come from files, so of torch's own operators only those that touch nothing but tensors are found.
"""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from etscope.runtime import llm, quantized
from etscope.runtime.torch_internals import OpOverload, has_kernel, pytree, runs_on_cpu, schema_of

UserOperators = Mapping[str, Callable[..., Any]]

# The namespaces that torch, its relatives and ExecuTorch's exporter fill for their own use. Any other is taken for the
# application's. A test fails if the installed torch registers one that nobody has decided about.
_REFUSED_NAMESPACES = frozenset(
    (
        # Collectives.
        "bucketing cplib device_mesh fsdp pippy symm_mem "
        # Profiler hooks, and logging to files.
        "profiler quant_logger "
        # Compiler internals.
        "bc executorch_prim export flex_lib higher_order prim prims quant_fusion rngprims static_runtime streams "
        "tensorexpr torch triton "
        # Kernels for particular libraries and devices, many of which take packed or opaque data on trust.
        "ao cuda et_copy float8_sparse mkl mps mtia onednn prepacked quantization quantized semi_structured sparse "
        "torch_attn torch_nn torchao xnnpack xpu"
    ).split()
)
# Families of the same, such as `c10d_functional`, and `debugprims`, which reads files.
_REFUSED_PREFIXES = ("_", "aoti", "c10d", "debug", "dynamo", "inductor", "ipex", "mkldnn", "onnx")

# The private ATen operators that exported programs use. Many of the others skip checks on their arguments.
_PRIVATE_BUT_SAFE = re.compile(
    r"_(softmax|log_softmax|safe_softmax|to_copy|adaptive_avg_pool[23]d|[cp]dist_forward|conj_physical|fft_[cr]2[cr]"
    r"|local_scalar_dense|upsample_\w+_aa|prelu_kernel|native_batch_norm_legit\w*|weight_norm_interface|linalg_\w+"
    r"|assert_tensor_metadata|assert_scalar|is_all_true|is_any_true|trilinear)"
)
# Public ATen operators that skip checks, change a tensor's storage, read files or belong to one library.
_UNSAFE = re.compile(
    r"unsafe|sparse|nested|^(set_?|resize\w*|from_file|record_stream|pin_memory)$|cudnn|miopen|mkldnn|mps|fbgemm"
)
_PLAIN_TYPE = re.compile(r"((List|Optional)\[)*(Tensor|int|float|bool|number|complex|Device|Generator|SymBool)\]*")
# The only string arguments that are allowed, since any other might be a path.
_MODE_ARGUMENTS = frozenset(
    "approximate rounding_mode reduce mode padding side equation UPLO norm ord indexing assert_msg".split()
)


def _slice(
    self: torch.Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> torch.Tensor:
    return torch.ops.aten.slice.Tensor(self, dim, start, end, step)


def as_strided(
    self: torch.Tensor,
    size: list[int],
    stride: list[int],
    storage_offset: int | None = None,
    *,
    dim_order: Sequence[int] | None = None,
) -> torch.Tensor:
    """The strides are for a dense tensor in `dim_order`, by default contiguous, whatever layout a kernel chose."""
    in_memory_order = self if dim_order is None else self.permute(list(dim_order))
    return in_memory_order.clone(memory_format=torch.contiguous_format).as_strided(size, stride, storage_offset)


def _on_contiguous(operator: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = pytree.tree_map_only(torch.Tensor, torch.Tensor.contiguous, (args, kwargs))
        return operator(*args, **kwargs)

    return call


# Torch's kernels for these refuse or misread other layouts, since the functions that people call convert first.
_NEED_CONTIGUOUS = {
    name: _on_contiguous(getattr(torch.ops.aten, name).default) for name in ("native_group_norm", "_pdist_forward")
}


# These ATen operators run as torch's view of the same name, which saves a copy.
VIEWS: dict[str, Callable[..., Any]] = {
    "view_copy": lambda self, size: self.reshape(size),
    "permute_copy": lambda self, dims: self.permute(dims),
    "expand_copy": lambda self, size, implicit=False: self.expand(size),
    "unsqueeze_copy": lambda self, dim: self.unsqueeze(dim),
    "alias_copy": lambda self: self,
    "detach_copy": lambda self: self,
    "t_copy": lambda self: self.t(),
    "select_copy": lambda self, dim, index: self.select(dim, index),
    "slice_copy": _slice,
    "as_strided_copy": as_strided,
}
_REINTERPRETING_OVERLOADS = ("dtype", "dtype_out")  # Of `view_copy`: they take a dtype where it has a shape.


def python_operator(namespace: str, name: str, overload: str, user: UserOperators) -> Callable[..., Any] | None:
    """Find a function from inputs to outputs: the application's, or etscope's for one of ExecuTorch's operators."""
    qualified = f"{namespace}::{name}"
    if function := user.get(f"{qualified}.{overload}") or user.get(qualified):
        return function
    if namespace == "aten" and overload not in _REINTERPRETING_OVERLOADS:
        return VIEWS.get(name) or _NEED_CONTIGUOUS.get(name)
    return quantized.OPERATORS.get(qualified) or llm.OPERATORS.get(qualified)


def mutated_parameters(function: Callable[..., Any]) -> dict[str, int]:
    """Return the inputs that it changes, with their positions. None are known for an application's Python function."""
    if isinstance(function, OpOverload):
        arguments = enumerate(schema_of(function).arguments)
        return {argument.name: place for place, argument in arguments if argument.is_write and not argument.is_out}
    if not inspect.isfunction(function) or function not in llm.MUTATED:
        return {}
    names = list(inspect.signature(function).parameters)
    return {name: names.index(name) for name in llm.MUTATED[function]}


def torch_operator(namespace: str, name: str, overload: str) -> Any | None:
    """Find an ATen operator, or one that the application registered with `torch.library`."""
    if is_refused_namespace(namespace):
        return None
    if namespace != "aten":
        return _registered(namespace, name, overload)
    if not _is_safe_aten_name(name):
        return None
    operator = _registered(namespace, name, overload)
    return operator if operator is not None and _takes_plain_arguments(operator) else None


def runnable_form(namespace: str, name: str, overload: str) -> Any | None:
    """Find an operator. If torch cannot run a custom out variant, return the overload with the same inputs."""
    operator = torch_operator(namespace, name, overload)
    if namespace == "aten" or is_refused_namespace(namespace) or (operator is not None and runs_on_cpu(operator)):
        return operator
    if operator is None and overload == "out":  # It is declared only where the program was exported.
        return _registered(namespace, name, "default")
    if operator is None:
        return None
    inputs = [argument.name for argument in schema_of(operator).arguments if not argument.is_out]
    for other in operator.overloadpacket.overloads():
        twin = _registered(namespace, name, other)
        if twin and runs_on_cpu(twin) and [argument.name for argument in schema_of(twin).arguments] == inputs:
            return twin
    return None


def is_refused_namespace(namespace: str) -> bool:
    return namespace in _REFUSED_NAMESPACES or namespace.startswith(_REFUSED_PREFIXES)


def _registered(namespace: str, name: str, overload: str) -> OpOverload | None:
    overload = overload or "default"
    if not all(part.isidentifier() and part.isascii() for part in (namespace, name, overload)):
        return None
    suffix = "" if overload == "default" else f".{overload}"
    if not has_kernel(f"{namespace}::{name}{suffix}"):  # This rules out TorchScript's built-ins, such as `save`.
        return None
    overloads = getattr(getattr(torch.ops, namespace), name, None)
    operator = getattr(overloads, overload, None)
    return operator if isinstance(operator, OpOverload) else None


def _is_safe_aten_name(name: str) -> bool:
    if _UNSAFE.search(name):
        return False
    is_private = name.startswith("_") and not name.endswith("__")  # `__and__` and its like are public.
    return not is_private or _PRIVATE_BUT_SAFE.fullmatch(name) is not None


def _takes_plain_arguments(operator: OpOverload) -> bool:
    return all(
        _PLAIN_TYPE.fullmatch(str(argument.type)) or argument.name in _MODE_ARGUMENTS
        for argument in schema_of(operator).arguments
    )
