"""Linking XNNPACK's kernels to layers."""

import random

import pytest
import torch
from torch import nn

from etscope import Inspector
from etscope.backends.xnnpack.alignment import AlignmentStep, align
from etscope.backends.xnnpack.payload import read_payload
from etscope.backends.xnnpack.vocabulary import BATCH_NORM
from etscope.program.reader import read_program
from tests import models, oracle
from tests.stored import stored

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
    return tuple(AlignmentStep(frozenset([family.rstrip("?")]), optional=family.endswith("?")) for family in families)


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


def test_a_trace_alone_names_each_kernels_family_and_no_op():
    """The model's 1x1 convolutions run as Fully Connected, like its linear layer."""
    inspector = Inspector.open(stored("conv_xnnpack") / "trace.etdp")
    events = inspector.table().query("kind == 'kernel'")
    by_op = inspector.table("op").set_index("op")
    assert {"Convolution", "Fully Connected", "Max Pooling", "Add"} <= set(events["op"])
    assert all(name.startswith(f"{op} (") for name, op in zip(events["name"], events["op"], strict=True))
    assert by_op.loc["Fully Connected", "calls"] == events[events["name"].str.match("Fully")]["calls"].sum()
    assert "Convolution (NHWC, F32)" in repr(inspector)


@pytest.fixture(scope="module")
def norms(tmp_path_factory):
    """Batch norms of one size that are folded, alone and side by side, and squares and pads that XNNPACK moves."""

    def forward(first, entry, folded, pool_first, after_pool, left, right, pad, conv, square, pool, kept, mean, x):
        x = folded(entry(first(x).relu()))
        x = after_pool(pool_first(x))
        x = conv(pad(right(x.tanh()) + left(x.abs())))
        squared = kept(x.sigmoid())
        return pool(square(x)) + mean(squared) + squared

    def norm():
        layer = nn.BatchNorm2d(4)
        layer.running_var.uniform_(0.5, 2)
        return layer

    torch.manual_seed(0)
    convs = [nn.Conv2d(4, 4, 3) for _ in range(2)]
    layers = [norm(), convs[0], norm(), nn.MaxPool2d(2), norm(), norm(), norm(), nn.ZeroPad2d(1), convs[1]]
    layers += [models.Function(torch.square), nn.AdaptiveAvgPool2d(1), models.Function(lambda x: x * x)]
    model = models.Function(forward, *layers, nn.AdaptiveAvgPool2d(1)).eval()
    folder = tmp_path_factory.mktemp("norms")
    oracle.capture(folder, model, (torch.randn(1, 4, 10, 10),), xnnpack=True, runs=1)
    return folder, model


@pytest.mark.parametrize("with_program", [True, False])
def test_a_batch_norm_that_stands_alone_has_its_layer(norms, with_program):
    """The truth is in the payload's weights, which are each norm's own scale."""
    folder, model = norms
    program = read_program(folder / "model.pte")
    payload = read_payload(program.methods["forward"].delegates[0].payload)
    scales = {
        name: (module.running_var + module.eps).rsqrt()
        for name, module in model.named_modules()
        if isinstance(module, nn.BatchNorm2d)
    }
    truth = []
    for node in payload.nodes:
        if node.kind == "DepthwiseConv2d":
            data = payload.constant(payload.weight_of(node).constant, program.named_data)
            weight = torch.frombuffer(bytearray(data), dtype=torch.float32)
            truth += [name for name, scale in scales.items() if torch.allclose(scale, weight)]
    table = kernels(folder, with_program).sort_values("name")  # Kernels of one kind are numbered as they run.
    assert sorted(truth) == ["layers.0", "layers.4", "layers.5", "layers.6"]
    assert table[table["op"] == BATCH_NORM]["module"].tolist() == truth
    fused = table.set_index("module")["fused"]
    assert (fused["layers.0"], fused["layers.1"]) == ("relu", BATCH_NORM)


def test_a_batch_norm_with_no_weights_is_not_folded(tmp_path):
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4, affine=False)).eval()
    oracle.capture(tmp_path, model, (torch.randn(1, 2, 5, 5),), xnnpack=True, runs=1)
    for with_program in (True, False):
        table = kernels(tmp_path, with_program).set_index("module")
        assert table.loc[["0", "1"], "op"].tolist() == ["convolution", BATCH_NORM]
        assert table.loc["1", "name"].endswith("DWConv #1")


def test_with_no_record_it_is_still_no_convolution(norms):
    folder, _ = norms
    counts = Inspector.open(folder / "trace.etdp", pte=folder / "model.pte").table()["op"].value_counts()
    assert (counts[BATCH_NORM], counts["convolution"]) == (4, 2)


@pytest.mark.parametrize("with_program", [True, False])
def test_a_square_or_a_pad_that_xnnpack_moves_is_listed_as_fused(norms, with_program):
    table = kernels(norms[0], with_program).fillna({"fused": ""})
    means = table[table["name"].str.match("Mean Squared")].sort_values("module")
    # The second square has another user, so it runs as a kernel too.
    assert means[["module", "op", "fused"]].values.tolist() == [["layers.10", "mean", "pow"], ["layers.12", "mean", ""]]
    assert table[table["name"].str.match("Square")]["module"].tolist() == ["layers.11"]
    assert table.set_index("module")["fused"]["layers.8"] == "constant_pad_nd"
