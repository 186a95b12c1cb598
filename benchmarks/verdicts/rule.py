"""Whether a device's outputs are right, by eager PyTorch alone. Nothing here knows of etscope.

An error is measured in units of *natural rounding*: how far eager's own outputs move when the model runs in float64,
or when every op's result is shaken by one rounding of its format.
"""

import copy
from dataclasses import dataclass

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

RIGHT, UNCLEAR, WRONG = LABELS = ("right", "unclear", "wrong")

RIGHT_ROUNDINGS = 3  # Kernels that sum in another order stay within this.
WRONG_ROUNDINGS = 8
RIGHT_SHARE = 1e-5  # Of the output's RMS: 100 dB is right in any format.
WRONG_SHARE = 1e-3  # Of the output's RMS: nobody would call less than this clearly wrong.
MASK_SIZE = 5000  # Larger values are judged among themselves, so that a mask of -1e4 or less drowns nothing.
SHAKEN_RUNS = 4
SHAKEN_RUNS_FOR_TIES = 10  # Each falls on one side of a tie, so ten miss a side once in a thousand.


@dataclass(frozen=True)
class Expected:
    """One output of one call."""

    eager: torch.Tensor
    natural: list[torch.Tensor]  # From the float64 model and the shaken runs.
    rough: list[torch.Tensor]  # From runs shaken by WRONG_ROUNDINGS; made for integer and boolean outputs only.


class Shaken(TorchDispatchMode):
    """Moves each float result by up to `roundings` of its format, and what is quantized by up to as many half steps."""

    def __init__(self, roundings, quantized):
        super().__init__()
        self.roundings, self.quantized = roundings, quantized

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name = op.name()
        if name.startswith("quantized_decomposed::quantize_per_tensor"):
            args = (args[0] + self.noise(args[0]) * float(args[1]) / 2, *args[1:])
        elif self.quantized and name == "aten::round" and args[0].shape[-1:] not in ((), (1,)):
            args = (args[0] + self.noise(args[0]) / 2,)  # torchao's quantize; a lone column is a zero point.
        result = op(*args, **(kwargs or {}))
        if op.is_view or torch.Tag.inplace in op.tags:
            return result
        return tree_map_only(torch.Tensor, self.shake, result)

    def noise(self, tensor):
        return self.roundings * (2 * torch.rand(tensor.shape, dtype=torch.float64) - 1).float()

    def shake(self, tensor):
        if not tensor.is_floating_point():
            return tensor
        limits = torch.finfo(tensor.dtype)
        moved = (tensor.double() * (1 + self.noise(tensor).double() * limits.eps)).clamp(limits.min, limits.max)
        return torch.empty_like(tensor).copy_(torch.where(tensor.isfinite(), moved, tensor))


def expect(methods, calls, *, quantized=False):
    """What [(method, inputs), ...] should give on {method: module}: an `Expected` for each output of each call."""
    eager = _play(copy.deepcopy(methods), calls)
    exact = any(not output.is_floating_point() for output in eager)
    natural = _shaken(methods, calls, Shaken(1, quantized), SHAKEN_RUNS_FOR_TIES if exact else SHAKEN_RUNS)
    rough = _shaken(methods, calls, Shaken(WRONG_ROUNDINGS, quantized), SHAKEN_RUNS_FOR_TIES if exact else 0)
    if not quantized:
        natural.append(_play(_in_float64(methods), tree_map_only(torch.Tensor, _widened, calls)))
    return [
        Expected(eager=output, natural=[run[index] for run in natural], rough=[run[index] for run in rough])
        for index, output in enumerate(eager)
    ]


def label(outputs, expected):
    """The worst label among the outputs of all calls."""
    labels = [_label_output(*pair) for pair in zip(tree_leaves(outputs), expected, strict=True)]
    return max(labels, key=LABELS.index)


def _in_float64(methods):
    """`Module.double` would give each method its own copy of a buffer that they share."""
    wide = copy.deepcopy(methods)
    for module in wide.values():
        for tensor in [*module.parameters(), *module.buffers()]:
            tensor.data = _widened(tensor.data)
    return wide


def _widened(tensor):
    return tensor.double() if tensor.is_floating_point() else tensor


@torch.no_grad()
def _play(methods, calls):
    outputs = []
    for name, inputs in calls:
        result = methods[name](*copy.deepcopy(inputs))
        outputs += [torch.as_tensor(leaf).detach().clone() for leaf in tree_leaves(result)]
    return outputs


def _shaken(methods, calls, mode, count):
    runs = []
    for _ in range(count):
        fresh = copy.deepcopy(methods)
        with mode:
            runs.append(_play(fresh, calls))
    return runs


def _label_output(output, expected):
    eager = expected.eager
    if output.shape not in (eager.shape, (eager.numel(),)):
        steady = all(run.shape == eager.shape for run in expected.natural + expected.rough)
        return WRONG if steady else UNCLEAR
    output = output.reshape(eager.shape)
    natural = torch.stack([eager, *(run for run in expected.natural if run.shape == eager.shape)])
    if eager.is_floating_point():
        return _label_floats(output.double(), eager.double(), natural.double())
    rough = torch.stack([eager, *(run for run in expected.rough if run.shape == eager.shape)])
    return _label_integers(output, eager, natural, rough)


def _label_integers(output, eager, natural, rough):
    if (output == natural).any(0).all():
        return RIGHT
    runs = torch.cat([natural, rough])
    firm = ((runs == runs.amin(0)) | (runs == runs.amax(0))).all(0)  # One value, or the two sides of a tie.
    return WRONG if (firm & (output != runs).all(0)).any() else UNCLEAR


def _label_floats(output, eager, natural):
    finite = output.isfinite() & eager.isfinite()
    same = (output == eager) | (output.isnan() & eager.isnan())
    differs = ~finite & ~same
    if differs.any():
        firm = (natural.isfinite() == eager.isfinite()).all(0)
        return WRONG if (differs & firm).any() else UNCLEAR
    large = eager.abs() > MASK_SIZE
    groups = [group for group in (finite & large, finite & ~large) if group.any()]
    labels = [_label_finite(output[group], eager[group], natural[:, group]) for group in groups]
    return max(labels, key=LABELS.index, default=RIGHT)


def _label_finite(output, eager, natural):
    error = (output - eager).abs()
    rounding = (natural - eager).nan_to_num(0, 0, 0).abs()
    size = _rms(eager)

    def exceeds(roundings, share):
        unnatural = error.max() > roundings * rounding.max() or _rms(error) > roundings * _rms(rounding).max()
        return unnatural and error.max() > share * size

    if exceeds(WRONG_ROUNDINGS, WRONG_SHARE):
        return WRONG
    return UNCLEAR if exceeds(RIGHT_ROUNDINGS, RIGHT_SHARE) else RIGHT


def _rms(values):
    return values.square().mean(-1).sqrt()
