"""The parts of a tensor that have scales of their own. Measured together, the large would hide the small's errors."""

import math

import numpy as np

Part = slice | np.ndarray  # An index into the flattened tensor.

# Attention masks are -1e4, -1e9 or the format's minimum, and lie far above all the other elements.
_SMALLEST_MASK = 1024.0
_MASK_GAP_BITS = 6
# Tensors that were joined, such as a detector's boxes and scores, lie in a few blocks along one axis.
_BLOCK_GAP_BITS = 4
_MOST_BLOCKS = 4
_FEWEST_ELEMENTS = 4  # Fewer may be small by chance.
_ROWS_SAMPLED = 15


def parts_of(reference: np.ndarray) -> list[Part]:
    """Split a finite tensor into its parts, the smallest in scale first."""
    masked = _masked(reference.reshape(-1))
    labels = _block_labels(reference if masked is None else np.where(masked.reshape(reference.shape), 0, reference))
    if masked is not None:
        labels = masked if labels is None else np.where(masked, _MOST_BLOCKS, labels)
    if labels is None:
        return [slice(None)]
    parts = (labels == label for label in range(int(labels.max()) + 1))
    return [part for part in parts if part.any()]


def unmasked(values: np.ndarray) -> np.ndarray:
    masked = _masked(values)
    return values if masked is None else values[~masked]


def _masked(values: np.ndarray) -> np.ndarray | None:
    """Mark the elements that are a mask's; return None unless some are and some are not."""
    if not len(values) or max(values.max(), -values.min()) < _SMALLEST_MASK:
        return None
    sizes = np.abs(values)
    exponents = np.flatnonzero(np.bincount(np.frexp(np.maximum(sizes, 1))[1] - 1))
    upper = exponents[1:]
    starts = upper[(np.diff(exponents) > _MASK_GAP_BITS) & (upper >= math.log2(_SMALLEST_MASK))]
    return sizes >= 2.0 ** (int(starts[0]) - 1) if len(starts) else None


def _block_labels(reference: np.ndarray) -> np.ndarray | None:
    """Give each element the rank of its block's scale; return None if no axis has such blocks."""
    for axis in reversed(range(reference.ndim)):
        labels = _labels_along(np.moveaxis(reference, axis, -1)[None])
        if labels.any():
            shape = [-1 if other == axis else 1 for other in range(reference.ndim)]
            return np.broadcast_to(labels.reshape(shape), reference.shape).reshape(-1)
    return None


def _labels_along(rows: np.ndarray) -> np.ndarray:
    """Rank each position along the last axis by the median size of a sample of its elements."""
    labels = np.zeros(rows.shape[-1], np.int8)
    count = math.prod(rows.shape[:-1])
    if rows.shape[-1] < 2:
        return labels
    sampled = np.arange(min(count, _ROWS_SAMPLED)) * max(count // _ROWS_SAMPLED, 1)
    sizes = np.sort(np.abs(rows[np.unravel_index(sampled, rows.shape[:-1])]), axis=0)[len(sampled) // 2]
    ranked = np.sort(sizes[sizes > 0])  # What is mostly zero has no scale, and goes with the largest.
    for below in ranked[:-1][ranked[1:] > ranked[:-1] * 2**_BLOCK_GAP_BITS][-(_MOST_BLOCKS - 1) :]:
        is_large = sizes[sizes > 0] > below
        fewest = min(is_large.sum(), (~is_large).sum()) * count
        if np.count_nonzero(np.diff(is_large)) < _MOST_BLOCKS and fewest >= _FEWEST_ELEMENTS:
            labels += (sizes > below) | (sizes == 0)
    return labels
