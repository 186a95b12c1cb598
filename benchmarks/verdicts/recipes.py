"""What to export: an architecture, a number format and a backend."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from executorch.exir.passes.constant_prop_pass import constant_prop_pass
from torch import nn
from torch.utils._pytree import tree_map_only
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, IntxWeightOnlyConfig, PerGroup, quantize_

from benchmarks.verdicts import architectures as models
from tests import oracle

FLOATS = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}


@dataclass(frozen=True)
class RealFault:
    """A fault of ExecuTorch 1.5.1 itself, or a common mistake in an export."""

    cause: str | None
    layer: str | None
    # What the export does to the module, which eager does not get.
    mistake: Callable[[nn.Module, tuple], nn.Module] = lambda module, inputs: module
    lacking: str | None = None  # A rule that the partitioner is left without.


@dataclass(frozen=True)
class Recipe:
    name: str
    make: Callable[[], models.Architecture]
    format: str
    xnnpack: bool
    real_fault: RealFault | None = None

    @property
    def quantized(self):
        return self.format not in FLOATS

    def convert(self, model, example):
        """A copy of the model's {method: module} in this format."""
        methods = copy.deepcopy(model.methods())
        if self.format in FLOATS:
            return {name: module.to(FLOATS[self.format]) for name, module in methods.items()}
        if self.format == "weight_only_int8":
            quantize_(methods["forward"], IntxWeightOnlyConfig(), lambda _, name: name == "mid")
            return methods
        if self.format == "8da4w":
            config = Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int4, weight_granularity=PerGroup(32))
            for module in methods.values():
                quantize_(module, config)
            return methods
        dynamic = self.format == "dynamic_int8"
        return {name: oracle.quantize(module, example[name], dynamic=dynamic) for name, module in methods.items()}

    def cast(self, calls):
        return tree_map_only(torch.Tensor, partial(_cast, dtype=FLOATS.get(self.format, torch.float32)), calls)


def _cast(tensor, dtype):
    """A finite mask value stays finite."""
    if not tensor.is_floating_point():
        return tensor
    return torch.where(tensor.isfinite(), tensor.clamp(min=torch.finfo(dtype).min), tensor).to(dtype)


def _ranking(ending):
    return partial(models.Ranking, ending)


# The formats that each architecture is exported in: with portable kernels, and with XNNPACK.
_HEALTHY = {
    "conv_net": (
        models.ConvNet,
        "float32 float32 float16 bfloat16 static_int8",
        "float32 float32 float16 static_int8 static_int8",
    ),
    "segmenter": (models.Segmenter, "float32 float16", "float32 float16 static_int8"),
    "channels_last": (models.ChannelsLast, "float32 float16", "float32 static_int8"),
    "mlp": (
        models.Mlp,
        "float32 float32 float16 bfloat16 static_int8",
        "float32 float16 static_int8 dynamic_int8 dynamic_int8 8da4w 8da4w",
    ),
    "dynamic_batch": (models.DynamicBatch, "float32", "float32 float16 8da4w"),
    "transformer": (
        models.Transformer,
        "float32 float32 float16 bfloat16",
        "float32 float32 float16 dynamic_int8 8da4w",
    ),
    "fused_attention": (models.FusedAttention, "float32 float16", "float32"),
    "banned_tokens": (models.BannedTokens, "float32 float16", "float32 dynamic_int8"),
    "recurrent": (models.Recurrent, "float32 float16", "float32"),
    "stateful": (models.Stateful, "float32 float32 float16", "float32 8da4w"),
    "key_value_cache": (models.KeyValueCache, "float32 float16", "float32"),
    "two_methods": (models.TwoMethods, "float32 bfloat16", "float32 dynamic_int8"),
    "shared_state": (models.SharedState, "float32", "float32"),
    "heads": (models.Heads, "float32 float16 bfloat16", "float32 static_int8 dynamic_int8"),
    "argmax": (_ranking("argmax"), "float32 float16", "float32 static_int8 8da4w"),
    "top_k": (_ranking("top_k"), "float32 bfloat16", "float16 dynamic_int8"),
    "sort": (_ranking("sort"), "float32 float16", "float32"),
    "threshold": (_ranking("threshold"), "float32", "float16"),
    "tied_top_k": (_ranking("tied_top_k"), "float32", "float32"),
    "scores_and_ids": (_ranking("scores_and_ids"), "float16", "float32 static_int8"),
    "positions": (models.Positions, "float32 float32", ""),
    "pass_through": (models.PassThrough, "float32 float16", "float32"),
    "cancelling": (models.Cancelling, "float32 float16", "float32"),
    "flat_image": (models.FlatImage, "float32", "float32"),
    "selection": (models.Selection, "float32 float32", "float32"),
    "detector": (models.Detector, "float32 float16", "float32 dynamic_int8"),
}


def _folding_constants(module, inputs):
    return constant_prop_pass(torch.export.export(module, inputs)).module()


_KERNEL, _OVERFLOW = RealFault("kernel", "mid"), RealFault("overflow", "mid")
_LAST = torch.channels_last
# Each is exported with portable kernels and with XNNPACK. The rule says whether the fault shows.
_REAL_FAULTS = {
    "group_norm_large_mean": (lambda: models.Around(nn.GroupNorm(4, 4), offset=3000), "float32", _KERNEL),
    "group_norm_middling_mean": (lambda: models.Around(nn.GroupNorm(4, 4), offset=200), "float32", _KERNEL),
    "layer_norm_large_mean": (lambda: models.Around(nn.LayerNorm(8), offset=1000), "float32", _KERNEL),
    "instance_norm_overflow": (lambda: models.Around(nn.InstanceNorm2d(4), gain=200), "float16", _OVERFLOW),
    "group_norm_overflow": (lambda: models.Around(nn.GroupNorm(2, 4), gain=200), "float16", _OVERFLOW),
    "channels_last_layer_norm": (lambda: models.Around(nn.LayerNorm(8), layout=_LAST), "float32", _KERNEL),
    "nonzero_layout": (lambda: models.Selection(gives_places=True), "float32", RealFault("kernel", "")),
    "tanh_gelu": (lambda: models.Around(nn.GELU("tanh"), gain=3), "float32", _KERNEL),
    "dropped_state": (models.DroppedState, "float32", RealFault("initial_state", None)),
    "frozen_state": (models.Smoothed, "float32", RealFault(None, None, mistake=_folding_constants)),
    "dropout_left_on": (
        lambda: models.Between(nn.Dropout(0.3)),
        "float32",
        RealFault(None, "mid", mistake=lambda module, _: module.train()),
    ),
}
# These are exported with XNNPACK alone.
_DELEGATE_FAULTS = {
    "output_layout": (
        lambda: models.Around(nn.PReLU(8), width=8),
        "static_int8",
        RealFault(None, None, lacking="PreluConfig"),
    ),
    "spoiled_weights": (
        lambda: models.Between(nn.Linear(models.WIDTH, models.WIDTH)),
        "weight_only_int8",
        RealFault(None, "mid"),
    ),
    "folded_norm": (
        lambda: models.Between(nn.BatchNorm1d(models.WIDTH), (2, models.WIDTH, models.WIDTH)),
        "float32",
        RealFault(None, None),
    ),
}


def recipes():
    """{folder name: Recipe}"""
    every = [
        Recipe(name=name, make=make, format=format, xnnpack=xnnpack)
        for name, (make, *by_backend) in _HEALTHY.items()
        for xnnpack, formats in zip((False, True), by_backend, strict=True)
        for format in formats.split()
    ]
    every += [
        Recipe(name=name, make=make, format=format, xnnpack=xnnpack, real_fault=fault)
        for name, (make, format, fault) in _REAL_FAULTS.items()
        for xnnpack in (False, True)
    ]
    every += [
        Recipe(name=name, make=make, format=format, xnnpack=True, real_fault=fault)
        for name, (make, format, fault) in _DELEGATE_FAULTS.items()
    ]
    return {
        f"{number:03}-{recipe.name}-{recipe.format}-{'xnnpack' if recipe.xnnpack else 'portable'}": recipe
        for number, recipe in enumerate(every)
    }
