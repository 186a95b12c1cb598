"""Faults of an application or of a device's last kernel: wrong inputs go in, or wrong outputs come out."""

import math
import random

import torch
from torch.utils._pytree import tree_map_only

from benchmarks.verdicts.trial import Trial


def _size(tensor):
    """A typical magnitude, which a mask's values do not move."""
    return tensor.float().abs().quantile(0.5).clamp(min=1e-12).item()


def _one_element(tensor):
    place = tuple(random.randrange(size) for size in tensor.shape)
    if tensor.dtype == torch.bool:
        tensor[place] = ~tensor[place]
    elif tensor.is_floating_point():
        tensor[place] += _size(tensor) * random.choice([0.1, 1, 5])
    else:
        tensor[place] += 1


def _one_row(tensor):
    rows = tensor[(0,) * max(tensor.dim() - 2, 0)]
    rows[-1] = rows[0] if len(rows) > 1 else 0


def _non_finite(tensor):
    tensor[tuple(random.randrange(size) for size in tensor.shape)] = random.choice([math.nan, math.nan, math.inf])


def _is_float(tensor):
    return tensor.is_floating_point()


def _is_id(tensor):
    return tensor.dtype == torch.int64


def _is_any(tensor):
    return True


# A change in place, and the outputs that it suits.
_SPOILERS = {
    "output shifted": (lambda tensor: tensor.add_(_size(tensor) * random.choice([0.03, 0.3, 1])), _is_float),
    "output scaled": (lambda tensor: tensor.mul_(random.choice([1.01, 1.1, 0.5, -1])), _is_float),
    "output not finite": (_non_finite, _is_float),
    "output zeroed": (lambda tensor: tensor.zero_(), _is_any),
    "output rotated by one": (lambda tensor: tensor.copy_(tensor.roll(1)), _is_any),
    "one element wrong": (_one_element, _is_any),
    "one row wrong": (_one_row, _is_any),
    "ids off by one": (lambda tensor: tensor.add_(1), _is_id),
}


def _spoiling(fault, spoil, outputs):
    """Half are the device's fault, and show in its trace; the rest are in the saved outputs alone."""
    if random.random() < 0.5:
        return Trial(fault=fault, cause="application", spoil=spoil)
    # Of several outputs, one may be an input or a duplicate, which no kernel computes.
    return Trial(fault=fault, cause="kernel" if len(outputs[0]) == 1 else None, spoil=spoil, spoils_trace=True)


def spoiled_output(outputs):
    """One output of every call. `outputs` are a healthy session's, by call."""
    index = random.randrange(min(map(len, outputs)))
    fault = random.choice([name for name, (_, suits) in _SPOILERS.items() if suits(outputs[0][index])])
    change, _ = _SPOILERS[fault]
    return _spoiling(fault, lambda results: [change(call[index]) for call in results], outputs)


def later_run(outputs):
    if len(outputs) < 2:
        return None
    change = random.choice([_one_element, _one_row, torch.Tensor.zero_])
    return _spoiling("only a later run", lambda results: change(results[-1][0]), outputs)


def stale_output(outputs):
    if len(outputs) < 2 or outputs[-1][0].shape != outputs[-2][0].shape:
        return None
    return _spoiling("the run before's output", lambda results: results[-1][0].copy_(results[-2][0]), outputs)


def later_output(outputs):
    if len(outputs[0]) < 2:
        return None
    change = random.choice([_one_element, _one_row, torch.Tensor.zero_])
    return _spoiling("only a later output", lambda results: [change(call[-1]) for call in results], outputs)


def swapped_outputs(outputs):
    if len(outputs[0]) < 2:
        return None

    def swap(results):
        for call in results:
            call[0], call[1] = call[1], call[0]

    return Trial(fault="outputs swapped", cause="application", spoil=swap)


def small_part(outputs):
    """A detector's scores are wrong, beside boxes that are right."""
    first = outputs[0][0]
    if first.dim() != 2 or not first.is_floating_point() or not first[:, 0].min() > 50 * first[:, -1].abs().max():
        return None
    factor = random.choice([0, 0.5])
    return _spoiling("only the small part", lambda results: [call[0][:, 4:].mul_(factor) for call in results], outputs)


OUTPUT_FAULTS = [later_run, stale_output, later_output, swapped_outputs]


def _in_other_layout(tensor):
    """An image's bytes in the other of NCHW and NHWC; a matrix's by columns."""
    if not tensor.is_floating_point() or tensor.dim() < 2:
        return tensor
    if tensor.dim() != 4:
        return tensor.mT.contiguous().view(tensor.shape)
    if tensor.is_contiguous():
        return tensor.permute(0, 2, 3, 1).contiguous().view(tensor.shape)
    return tensor.contiguous().view(tensor.permute(0, 2, 3, 1).shape).permute(0, 3, 1, 2)


def other_layout(export):
    first = next(iter(export.example.values()))[0]
    if torch.equal(first, _in_other_layout(first)):
        return None
    return Trial(
        fault="input layout",
        cause="input_layout",
        feed=lambda calls: tree_map_only(torch.Tensor, _in_other_layout, calls),
    )


def state_not_carried(export):
    if not any(hasattr(module, "state") for module in export.methods.values()):
        return None
    return Trial(fault="state not carried", cause="application", restarts=True)
