"""Linking XNNPACK's kernels to layers."""

import random

import pytest
import torch
from torch import nn

from etscope import Inspector
from etscope.backends.xnnpack.alignment import Step, align
from tests import models, oracle

pytestmark = pytest.mark.torch


def kernels(folder, with_program=True):
    inspector = (
        Inspector.open(folder)
        if with_program
        else Inspector.open(folder / "trace.etdp", etrecord=folder / "model.etrecord")
    )
    return inspector.table().query("kind == 'kernel'")


@pytest.mark.parametrize("with_program", [True, False])
@pytest.mark.parametrize(
    "name, source",
    [("conv_xnnpack", "conv"), ("conv_int8", "conv"), ("encoder_xnnpack", "encoder"), ("encoder_int8", "encoder")],
)
def test_each_weighted_layer_has_its_own_kernel(real, name, source, with_program):
    layers = [path for path, module in real(source).model.named_modules() if isinstance(module, nn.Conv2d | nn.Linear)]
    table = kernels(real(name).folder, with_program)
    assert sorted(table[table["name"].str.match("Convolution|Fully")]["module"]) == sorted(layers)


def test_fused_ops_are_listed_and_inserted_kernels_labelled(real):
    table = kernels(real("conv_xnnpack").folder)
    fused = table.set_index("module")["fused"]
    assert (fused["stages.0.squeeze"], fused["stages.0.spread"]) == ("relu", "_native_batch_norm_legit_no_training")
    assert table[table["name"].str.startswith("Clamp")]["op"].tolist() == ["relu", "relu"]
    assert table[table["name"].str.startswith("Add")]["fused"].isna().all(), "its ReLU ran as a kernel of its own"
    added = kernels(real("conv_int8").folder).query("module.isna()")
    assert dict(zip(added["name"].str.split().str[0], added["role"], strict=True)) == {
        "Transpose": "layout",
        "Convert": "conversion",
    }


@pytest.mark.parametrize("heavy", [0, 2, 3])
def test_the_layer_with_nearly_all_the_work_gets_the_time(tmp_path, heavy):
    """The truth here is arithmetic: one branch has a thousand times the work of each of the others."""
    branches = [
        nn.Conv2d(64, 256, 5, padding=2) if index == heavy else nn.Conv2d(64, 1, 1 + index % 2 * 2, padding=index % 2)
        for index in range(4)
    ]
    model = models.Function(lambda *args: torch.cat([branch(args[-1].relu()) for branch in args[:-1]], 1), *branches)
    oracle.capture(tmp_path, model.eval(), (torch.randn(1, 64, 32, 32),), xnnpack=True, runs=5)
    for with_program in (True, False):
        assert kernels(tmp_path, with_program).nlargest(1, "min")["module"].item() == f"layers.{heavy}"


def test_one_handle_may_cover_several_weights(tmp_path):
    model = models.Function(lambda lstm, x: lstm(x)[0], nn.LSTM(16, 24))
    oracle.capture(tmp_path, model.eval(), (torch.randn(3, 1, 16),), xnnpack=True)
    for with_program in (True, False):
        table = kernels(tmp_path, with_program)
        assert table[table["name"].str.match("Fully")]["module"].tolist() == ["layers.0"] * 4


def test_a_quantized_block_with_a_skip_a_lookup_table_and_a_1d_convolution(tmp_path):
    def block(conv, norm, up, gelu, down, x):
        skip = conv(x)
        return skip + down(gelu(up(norm(skip))))

    layers = nn.Conv1d(4, 8, 3), nn.LayerNorm(8), nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 8)
    inputs = (torch.randn(1, 4, 10),)
    oracle.capture(tmp_path, oracle.quantize(models.Function(block, *layers).eval(), inputs), inputs, xnnpack=True)
    for with_program in (True, False):
        table = kernels(tmp_path, with_program).sort_index()
        linked = table[table["name"].str.match("Convolution|Fully|Invalid Unary")]
        assert sorted(linked["module"]) == ["layers.0", "layers.2", "layers.3", "layers.4"]
    assert set(kernels(tmp_path).query("module.isna()")["role"]) == {"layout", "conversion"}


def steps(*families):
    return tuple(Step(frozenset([family.rstrip("?")]), optional=family.endswith("?")) for family in families)


def test_unknown_names_take_the_only_place_that_fits():
    assert align(steps("convolution", "gelu", "add"), ("convolution", "newgelu", "add")) == ({0}, {1}, {2})
    assert align(steps("convolution", "add"), ("convolution", "mystery", "add")) == ({0}, {None}, {1})


def test_a_kernel_that_could_be_either_step_keeps_both():
    assert align(steps("transpose", "transpose", "add"), ("transpose", "add")) == ({0, 1}, {2})


def test_rewrites_never_move_a_weighted_kernel():
    chance_to_vanish = {"clamp?": 0.5, "convert?": 0.5, "add": 0.1, "transpose": 0.1}
    generator = random.Random(0)
    for _ in range(300):
        planned = generator.choices(["convolution", "fullyconnected", "add", "clamp?", "convert?", "transpose"], k=25)
        ran = []
        for index, family in enumerate(planned):
            if generator.random() < 0.1:
                ran.append(("packlh", None))
            if generator.random() > chance_to_vanish.get(family, 0):
                ran.append((family.rstrip("?"), index))
        choices = align(steps(*planned), tuple(family for family, _ in ran))
        assert all(
            choice == {truth}
            for choice, (family, truth) in zip(choices, ran, strict=True)
            if family in ("convolution", "fullyconnected")
        )
