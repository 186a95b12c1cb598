"""The operators of ExecuTorch's language models. Parameters are named and ordered as in their schemas.

Unless it says otherwise, a query, key, value or cache is [batch, position, head, feature].
"""

from collections.abc import Callable
from functools import cache as cached
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

_RANK = 4
# Llama 3 has 28 * 512 features. The first rows of the circulants in Williamson's Hadamard matrix of order 28.
_WILLIAMSON_ROWS = ("+------", "++----+", "+-+--+-", "+--++--")
_WILLIAMSON_ORDER = 28


def custom_sdpa(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    start_pos: int,
    attn_mask: Tensor | None = None,
    drpout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """The first query is at `start_pos`. With no mask, the cache's positions after the last query are left out."""
    _require_attention_shapes(query, key, value)
    count = query.shape[1]
    if attn_mask is None:
        end = _end_in_cache(start_pos, count, key.shape[1])
        key = key[:, :end]
        value = value[:, :end]
        mask = torch.ones(count, end, dtype=torch.bool).tril(start_pos) if is_causal else None
    elif is_causal:
        raise ValueError("attention takes a mask or is_causal, and not both")
    elif attn_mask.shape != (count, key.shape[1]):
        raise ValueError(f"the mask is {list(attn_mask.shape)}, for {count} queries and {key.shape[1]} keys")
    else:
        mask = attn_mask.float()
    # Work by head and in float32, as the real kernel does.
    queries, keys, values = (tensor.transpose(1, 2).float() for tensor in (query, key, value))
    result = scaled_dot_product_attention(queries, keys, values, mask, scale=scale, enable_gqa=True)
    if attn_mask is not None:  # For a query that may see no key, torch gives zeros and the kernel NaN.
        result = result.masked_fill(attn_mask.isneginf().all(-1, keepdim=True), torch.nan)
    return result.transpose(1, 2).to(query.dtype).contiguous()


def sdpa_with_kv_cache(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    start_pos: int,
    seq_len: int,
    attn_mask: Tensor | None = None,
    drpout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    update_cache(key, key_cache, start_pos)
    update_cache(value, value_cache, start_pos)
    return custom_sdpa(query, key_cache, value_cache, start_pos, attn_mask, drpout_p, is_causal, scale)


def custom_quantized_sdpa(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    start_pos: int,
    attn_mask: Tensor | None = None,
    drpout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    q_zero_points: Tensor | None = None,
    q_scales: Tensor | None = None,
    k_zero_points: Tensor | None = None,
    k_scales: Tensor | None = None,
    v_zero_points: Tensor | None = None,
    v_scales: Tensor | None = None,
    is_seq_at_dim_2: bool = False,
) -> Tensor:
    """Attend on int8 codes, with a scale and a zero point for each row of features."""
    operands = [
        _dequantized(query, q_scales, q_zero_points),
        _dequantized(key, k_scales, k_zero_points),
        _dequantized(value, v_scales, v_zero_points),
    ]
    if is_seq_at_dim_2:
        operands = [operand.transpose(1, 2) for operand in operands]
    query, key, value = operands
    result = custom_sdpa(query, key, value, start_pos, attn_mask, drpout_p, is_causal, scale)
    return result.transpose(1, 2).contiguous() if is_seq_at_dim_2 else result


def update_cache(value: Tensor, cache: Tensor, start_pos: int) -> Tensor:
    _require_fit(value, cache, position_axis=1)
    end = _end_in_cache(start_pos, value.shape[1], cache.shape[1])
    cache[:, start_pos:end] = value
    return _no_result(value)


def update_cache_with_indices(value: Tensor, cache: Tensor, start_pos: int, indices: Tensor) -> Tensor:
    """`indices` gives each row's position, as a ring buffer needs. Where two have the same, the later stays."""
    _require_fit(value, cache, position_axis=1)
    if indices.shape != value.shape[:2] or indices.dtype != torch.int64:
        raise ValueError(f"the cache's indices must be int64 of shape {list(value.shape[:2])}")
    for batch, positions in enumerate(indices.tolist()):
        row_at = {position: row for row, position in enumerate(positions)}
        for position in row_at:
            _end_in_cache(position, 1, cache.shape[1])
        cache[batch, list(row_at)] = value[batch, list(row_at.values())]
    return _no_result(value)


def update_cross_attn_cache(value: Tensor, cache: Tensor) -> Tensor:
    """Both are [batch, head, position, feature]. It fills the cache from its start, and returns a copy of it."""
    _require_fit(value, cache, position_axis=2)
    end = _end_in_cache(0, value.shape[2], cache.shape[2])
    cache[:, :, :end] = value
    return cache.clone()


def gated_delta_rule(
    query: Tensor, key: Tensor, value: Tensor, decay: Tensor, beta: Tensor, initial_state: Tensor
) -> tuple[Tensor, Tensor]:
    """Linear attention on [batch, head, position, feature]. Returns the result, and the state after the last token."""
    _require_rank(query, key, value, initial_state)
    batch, heads, count, features = query.shape
    state_heads = key.shape[1]
    if decay.dim() < _RANK:  # One gate for all the features.
        decay = decay.unsqueeze(-1)
    grouped = query.reshape(batch, state_heads, heads // state_heads, count, features)
    result = value.new_empty((*grouped.shape[:-1], value.shape[-1]))
    state = initial_state.clone()
    for token in range(count):
        token_key = key[:, :, token, None]
        state *= decay[:, :, token, :, None]
        surprise = value[:, :, token, None] - token_key @ state
        state += token_key.mT @ (surprise * beta[:, :, token, None, None])
        result[:, :, :, token] = grouped[:, :, :, token] @ state
    return result.flatten(1, 2), state


def fast_hadamard_transform(mat: Tensor) -> Tensor:
    """SpinQuant's rotation of the last dimension, whose size is a power of two or 28 times one."""
    size = mat.shape[-1]
    mixer = _williamson_matrix() if size % _WILLIAMSON_ORDER == 0 else torch.ones(1, 1)
    width = size // len(mixer)
    if width.bit_count() != 1:
        raise ValueError(f"the Hadamard transform takes a power of two or 28 times one, and not {size} features")
    rows = mixer @ mat.float().reshape(-1, len(mixer), width)
    for level in range(width.bit_length() - 1):
        first, second = rows.reshape(-1, 2, 1 << level).unbind(1)
        rows = torch.stack([first + second, first - second], 1)
    return (rows.reshape(mat.shape) * width**-0.5).to(mat.dtype)


@cached
def _williamson_matrix() -> Tensor:
    a, b, c, d = map(_circulant, _WILLIAMSON_ROWS)
    blocks = [[a, b, c, d], [-b, a, -d, c], [-c, d, a, -b], [-d, -c, b, a]]
    return torch.cat([torch.cat(row, 1) for row in blocks])


def _circulant(signs: str) -> Tensor:
    first = torch.tensor([1.0 if sign == "+" else -1.0 for sign in signs])
    return torch.stack([first.roll(shift) for shift in range(len(signs))])


def _dequantized(codes: Tensor, scales: Tensor | None, zero_points: Tensor | None) -> Tensor:
    rows = (*codes.shape[:-1], 1)
    if scales is None or zero_points is None or scales.shape != rows or zero_points.shape != rows:
        raise ValueError(f"quantized attention needs scales and zero points of shape {list(rows)}")
    return (codes.float() - zero_points) * scales


def _no_result(like: Tensor) -> Tensor:
    """An operator has to return something. The real kernel never writes it."""
    return like.new_zeros(1)


def _end_in_cache(start: int, count: int, capacity: int) -> int:
    if start < 0 or start + count > capacity:
        asked = f"position {start} does" if count == 1 else f"{count} positions from {start} do"
        raise ValueError(f"{asked} not fit a cache of {capacity} positions")
    return start + count


def _require_rank(*tensors: Tensor) -> None:
    for tensor in tensors:
        if tensor.dim() != _RANK:
            raise ValueError(f"it takes tensors of {_RANK} dimensions, and one is {list(tensor.shape)}")


def _require_fit(value: Tensor, cache: Tensor, position_axis: int) -> None:
    _require_rank(value, cache)
    differs = any(value.shape[axis] != cache.shape[axis] for axis in range(_RANK) if axis != position_axis)
    if differs or value.dtype != cache.dtype:
        given, held = (f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}" for tensor in (value, cache))
        raise ValueError(f"a {given} does not fit a cache of {held}")


def _require_attention_shapes(query: Tensor, key: Tensor, value: Tensor) -> None:
    _require_rank(query, key, value)
    batch, _, heads, features = query.shape
    key_batch, _, key_heads, key_features = key.shape
    heads_divide = key_heads > 0 and heads % key_heads == 0
    if key.shape != value.shape or (batch, features) != (key_batch, key_features) or not heads_divide:
        shapes = ", ".join(str(list(tensor.shape)) for tensor in (query, key, value))
        raise ValueError(f"its query, key and value do not go together: {shapes}")


_LLAMA: list[Callable[..., Any]] = [
    custom_sdpa, sdpa_with_kv_cache, custom_quantized_sdpa, update_cache, update_cache_with_indices, gated_delta_rule,
    fast_hadamard_transform,
]  # fmt: skip
OPERATORS: dict[str, Callable[..., Any]] = {
    **{f"llama::{function.__name__}": function for function in _LLAMA},
    "llama::channelwise_gated_delta_rule": gated_delta_rule,
    "llama::fallback": lambda input: input,  # It only marks where a model is cut into shards.
    "executorch::alias": lambda x, y: (x, y),
    "executorch::update_cross_attn_cache": update_cross_attn_cache,
}
# The parameters that each changes in place.
MUTATED: dict[Callable[..., Any], tuple[str, ...]] = {
    sdpa_with_kv_cache: ("key_cache", "value_cache"),
    update_cache: ("cache",),
    update_cache_with_indices: ("cache",),
    update_cross_attn_cache: ("cache",),
}
