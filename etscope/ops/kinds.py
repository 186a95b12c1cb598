"""Kinds of operator. A kind holds names in namespaces, so a user's `mylib::normal` is none of ATen's kinds."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

from etscope.ops.names import CACHED_NAMES, OpName


class OpKind:
    """A set of ops, tested with `op in kind`. An op with no namespace is looked for in all the kind's namespaces."""

    def __init__(self, **names: str) -> None:
        """Each keyword is a namespace, and lists its names with spaces between them; `*` stands for any text."""
        self._listed = names
        self._has = lru_cache(CACHED_NAMES)(self._matches)

    def __or__(self, other: "OpKind") -> "OpKind":
        both = self._listed, other._listed
        namespaces = {namespace for listed in both for namespace in listed}
        return OpKind(**{key: " ".join(listed.get(key, "") for listed in both) for key in namespaces})

    def __contains__(self, op: OpName | str | None) -> bool:
        return self._has(op)

    def _matches(self, op: OpName | str | None) -> bool:
        if op is None:
            return False
        namespace, name = op if isinstance(op, OpName) else (None, op)
        listed = " ".join(self._listed.values()) if namespace is None else self._listed.get(namespace, "")
        return any(fnmatchcase(name, pattern) if "*" in pattern else name == pattern for pattern in listed.split())


def _in_quantization_libraries(names: str) -> OpKind:
    return OpKind(**dict.fromkeys(("quantized_decomposed", "torchao", "quant", "cortex_m", "cadence"), names))


QUANTIZE = _in_quantization_libraries("quantize_*")
DEQUANTIZE = _in_quantization_libraries("dequantize_*")
QUANTIZATION = _in_quantization_libraries("quantize_* dequantize_* choose_qparams*")
# A model's own code calls these, as a quantized KV cache does; no pass inserts them with a borrowed origin.
QUANTIZATION_IN_MODEL_CODE = OpKind(quantized_decomposed="*_per_token*")
# A pass that runs after the record is taken makes one of an embedding and the dequantization of its table.
QUANTIZED_EMBEDDINGS = OpKind(quantized_decomposed="embedding_*")
EMBEDDINGS = OpKind(aten="embedding", torchao="*embedding*") | QUANTIZED_EMBEDDINGS
# ExecuTorch's kernels that write a language model's keys and values into its cache.
CACHE_UPDATES = OpKind(llama="update_cache* sdpa_with_kv_cache")

# A graph holds a custom op that changes its arguments inside one of these. `Node.operator` is the op inside.
MUTATION_WRAPPERS = OpKind(higher_order="auto_functionalized auto_functionalized_v2")
# A program has these where the op changes a view: they cut it from its base, and put it back.
AROUND_MUTATIONS = OpKind(aten="slice_copy slice_scatter as_strided_copy as_strided_scatter")
# They change their `cache`, and their schema hides it so that a branch of torch.cond may call them.
HIDDEN_MUTATIONS = OpKind(executorch="update_cross_attn_cache")
# ExecuTorch's own kernels for a whole attention.
FUSED_ATTENTION = OpKind(llama="custom_sdpa custom_quantized_sdpa sdpa_with_kv_cache")
WHOLE_ATTENTION = FUSED_ATTENTION | OpKind(aten="scaled_dot_product_attention")
SOFTMAXES = OpKind(aten="softmax _softmax _safe_softmax _log_softmax")
# Written by hand for language models or microcontrollers, and meant to run outside a delegate.
OPTIMIZED_OUTSIDE_DELEGATES = (
    OpKind(llama="custom_*sdpa fast_hadamard_transform *gated_delta_rule *moe*", torchao="_linear_*bit* *embedding*")
    | OpKind(quantized_decomposed="mixed_linear mixed_mm", cortex_m="quantized_*", cadence="quantized_*")
    | CACHE_UPDATES
    | HIDDEN_MUTATIONS
    | QUANTIZED_EMBEDDINGS
)
# ExecuTorch's library of optimized kernels has these.
WITH_OPTIMIZED_KERNEL = OpKind(
    aten="add bmm div elu exp gelu grid_sampler_2d le linear mm mul native_layer_norm sub sum where _fft_c2r _fft_r2c "
    "_log_softmax"
)

RANDOM = OpKind(
    aten="rand rand_like randn randn_like randint randint_like randperm random random_ bernoulli bernoulli_ normal "
    "normal_ normal_functional uniform uniform_ multinomial native_dropout exponential exponential_ poisson "
    "cauchy cauchy_ geometric geometric_ log_normal log_normal_ rrelu_with_noise rrelu_with_noise_functional"
)
# Their result is whatever lay in memory.
UNINITIALISED = OpKind(aten="empty empty_* new_empty new_empty_strided", dim_order_ops="_empty_dim_order")

MATRIX_PRODUCTS = OpKind(aten="linear addmm mm bmm matmul")
CONVOLUTIONS = OpKind(aten="convolution")
# A matrix product or convolution with stored weights.
WEIGHTED = OpKind(aten="linear addmm mm convolution")
BATCH_NORMS = OpKind(aten="_native_batch_norm_legit_no_training native_batch_norm")
# The activations that backends and quantizers fuse into the op before them.
CLAMPS = OpKind(aten="relu hardtanh clamp")
# The other activations that stay whole until a backend sees them.
ACTIVATIONS = OpKind(aten="hardswish hardsigmoid prelu silu leaky_relu elu gelu sigmoid tanh")
# Each element of the result comes from the same element of the inputs, so the result can take an input's memory.
ELEMENTWISE = OpKind(
    aten="abs acos acosh add alias_copy asin asinh atan atan2 atanh bitwise_* ceil clamp clone copy cos cosh "
    "detach_copy div elu eq erf exp expm1 floor floor_divide fmod full_like ge gelu gt hardtanh le leaky_relu log "
    "log10 log1p log2 logical_* logit lt masked_fill maximum minimum mul ne neg pow reciprocal relu remainder round "
    "rsqrt rsub sigmoid sign sin sinh sqrt squeeze_copy sub tan tanh trunc unsqueeze_copy view_copy where _to_copy",
    dim_order_ops="_clone_dim_order _to_dim_order_copy",
)
# They move data and compute nothing.
COPIES = OpKind(aten="*_copy clone copy copy_ cat", dim_order_ops="_clone_dim_order _to_dim_order_copy")
# They change a tensor's shape, and leave its elements in their order.
RESHAPES = OpKind(aten="view_copy squeeze_copy unsqueeze_copy")

# Bookkeeping on sizes and views, which the runtime does itself.
PRIMITIVES = OpKind(executorch_prim="*", aten="sym_* _local_scalar_dense")

# Passes that run after the record is taken add these, or turn other ops into them.
ADDED_AFTER_RECORDING = OpKind(
    aten="copy copy_ clone _to_copy view_copy permute_copy expand_copy select_copy slice_copy squeeze_copy "
    "unsqueeze_copy alias_copy detach_copy scalar_tensor full empty",
    dim_order_ops="_clone_dim_order _to_dim_order_copy _empty_dim_order",
    executorch_prim="et_view",
)
# A partitioner keeps these whole in the record, and they are decomposed if it then leaves them out.
DECOMPOSED_AFTER_RECORDING = OpKind(
    aten="linear matmul scaled_dot_product_attention hardswish hardsigmoid prelu silu max_pool2d upsample_bilinear2d "
    "upsample_nearest2d layer_norm rms_norm instance_norm group_norm pixel_shuffle pixel_unshuffle elu leaky_relu "
    "adaptive_avg_pool2d einsum"
)

# Ops that do the same work under another name, in another export.
SAME_WORK: Mapping[str, str] = {
    "addmm": "linear",
    "mm": "linear",
    "max_pool2d_with_indices": "max_pool2d",
    "et_view": "view_copy",
    "_clone_dim_order": "clone",
    "_to_dim_order_copy": "_to_copy",
}

# Ops that a backend may run under one another's names. `backends` is no namespace: it holds names from their events.
FAMILIES: Mapping[str, OpKind] = {
    "product": MATRIX_PRODUCTS
    | CONVOLUTIONS
    | OpKind(aten="conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d")
    | OpKind(backends="conv conv_transpose depthwise_conv2d fully_connected gemm mat_mul"),
    "clamp": CLAMPS | OpKind(backends="relu6 clip"),
    "arithmetic": OpKind(aten="add sub mul div", backends="real_div"),
    "softmax": OpKind(aten="_softmax _log_softmax _safe_softmax softmax log_softmax"),
    "norm": BATCH_NORMS | OpKind(aten="native_layer_norm layer_norm rms_norm native_group_norm batch_norm"),
    "max_pool": OpKind(aten="max_pool2d max_pool2d_with_indices", backends="max_pool"),
    "mean": OpKind(aten="mean avg_pool2d _adaptive_avg_pool2d", backends="avg_pool reduce_mean"),
    "move": COPIES | QUANTIZATION,
    **{name: OpKind(aten=name) for name in ("gelu", "sigmoid", "tanh", "atan", "sin", "cos", "exp", "log", "sqrt")},
}
# The other families that a backend may take an op apart into.
PARTS_OF_FAMILY: Mapping[str, tuple[str, ...]] = {
    "product": ("arithmetic",),
    "softmax": ("arithmetic", "exp", "log"),
    "norm": ("arithmetic", "mean", "sqrt", "product"),
    "mean": ("arithmetic", "product"),
    "move": ("arithmetic", "clamp"),
    "gelu": ("arithmetic", "tanh", "sigmoid"),
    "sigmoid": ("arithmetic", "exp", "tanh"),
}
# The families that it may put around any op.
ADDED_ANYWHERE = ("move",)
# Those that a model may write as plain arithmetic, and a backend put together again under the last op's handle.
SPELLED_OUT = ("norm", "mean", "softmax", "gelu", "sigmoid")

# Their first input is the bias, and not the data.
BIAS_FIRST = OpKind(aten="addmm")
# The operators that come with torch or ExecuTorch, as opposed to a user's own.
BUILT_IN = _in_quantization_libraries("*") | OpKind(
    aten="*", dim_order_ops="*", executorch_prim="*", higher_order="*", _operator="*", llama="*", executorch="*"
)

# The kernel libraries for microcontrollers and DSPs.
FOR_MICROCONTROLLERS = OpKind(cortex_m="*", cadence="*")
# Those of them whose name no other library has, for a trace, which gives no namespace.
ONLY_ON_MICROCONTROLLERS = OpKind(cortex_m="quantized_*", cadence="quantized_* *quantize_per_tensor_asym*")
# Their last arguments may be working space from the memory plan.
TAKE_SCRATCH = OpKind(cortex_m="quantized_*")

# An export puts these around a matrix product, to bring its operands into shape.
RESHAPES_FOR_PRODUCTS = OpKind(aten="permute_copy view_copy expand_copy t_copy")

# Their result shares their input's memory. Each has a twin, named with `_copy`, whose result does not.
ALIASING_VIEWS = OpKind(
    aten="view permute expand slice select squeeze unsqueeze alias detach t transpose split split_with_sizes unbind "
    "diagonal unfold as_strided view_as_real view_as_complex narrow"
)
# Assertions about sizes and dtypes, which torch.export adds and a program leaves out.
EXPORT_CHECKS = OpKind(aten="_assert_* sym_constrain_range* _functional_assert* _functional_sym_constrain*")
# They return one list, however many tensors are in it.
RETURN_A_LIST = OpKind(aten="split* unbind* chunk*", higher_order="cond map_impl")
# They ask about a tensor's sizes.
SIZE_QUERIES = OpKind(aten="sym_*")
# Known to touch nothing but their arguments. A user's own op may do anything.
SELF_CONTAINED = OpKind(aten="*", quantized_decomposed="*", dim_order_ops="*", executorch_prim="et_view")

# The kinds below say what rounding does to an op, for numerics.

# They give their input's elements in the same order, perhaps in another shape or type.
KEEP_ORDER = OpKind(
    aten="view_copy squeeze_copy unsqueeze_copy alias_copy detach_copy clone _to_copy",
    dim_order_ops="_clone_dim_order _to_dim_order_copy",
)
# Every kernel gives the same bits.
EXACT = OpKind(
    aten="*_copy clone copy cat embedding index index_select index_put gather scatter where masked_fill repeat "
    "flip relu hardtanh clamp abs neg max min amax amin maximum minimum max_pool* topk sort full full_like "
    "scalar_tensor floor ceil round trunc sign constant_pad_nd reflection_pad* replication_pad* upsample_nearest* "
    "pixel_*shuffle",
    dim_order_ops="*",
    quantized_decomposed="dequantize_* choose_qparams*",
    torchao="dequantize_* choose_qparams*",
    llama="update_cache update_cache_with_indices fallback",
    executorch="alias update_cross_attn_cache",
)
# They add up the squares of their input.
SUMS_OF_SQUARES = OpKind(
    aten="native_layer_norm native_group_norm _native_batch_norm_legit _native_batch_norm_legit_functional "
    "layer_norm group_norm instance_norm rms_norm var var_mean std linalg_vector_norm _cdist_forward _pdist_forward"
)
# They add up their input, and divide.
MEANS = OpKind(aten="mean avg_pool* _adaptive_avg_pool* adaptive_avg_pool*")
# They add a small number to 1 on the way, so a result near zero errs as much as 1 does.
ADD_TO_ONE = OpKind(aten="gelu _log_softmax log_softmax")
# Their terms may cancel, so they err by the size of the terms and not of the result.
SUMS = (
    OpKind(
        aten="add sub sum cumsum _softmax _log_softmax _native_batch_norm_legit_no_training _fft_* "
        "upsample_bi* scaled_dot_product_attention"
    )
    | MATRIX_PRODUCTS
    | CONVOLUTIONS
    | SUMS_OF_SQUARES
    | MEANS
    | FUSED_ATTENTION
    | OpKind(llama="*gated_delta_rule fast_hadamard_transform")
)
# Their last result is the positions of the best of their input's elements.
POOLS = OpKind(aten="max_pool2d_with_indices")
CHOICES = OpKind(aten="argmax argmin max min topk sort") | POOLS
