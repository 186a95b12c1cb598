"""Every XNNPACK node type and number format, against the real runtime."""

import pytest
import torch
from executorch.backends.xnnpack.partition.config import generic_node_configs, node_configs
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from torch import nn
from torch.nn import functional

import etscope
from etscope import ExecutionError, Inspector, runtime
from etscope.accuracy.measure import snr_db
from etscope.backends.xnnpack import nodes
from etscope.backends.xnnpack.payload import read_payload
from etscope.program.reader import read_program
from tests import models, oracle
from tests.models import Function

pytestmark = pytest.mark.torch


def each_of(*functions):
    """One model that applies every function, or layer, to its inputs."""
    layers = [function for function in functions if isinstance(function, nn.Module)]

    def forward(*arguments):
        x, y = arguments[len(layers) :]
        return tuple(function(x) if isinstance(function, nn.Module) else function(x, y) for function in functions)

    return Function(forward, *layers).eval()


def unary(*functions):
    return each_of(*(lambda x, _, function=function: function(x) for function in functions))


GROUPS = {
    ("Abs Ceiling Cos Exp Floor Gelu Hardswish LeakyReLU Negate Sigmoid Sin Square Tanh Clamp Softmax Copy"): lambda: (
        unary(
            torch.abs,
            torch.ceil,
            torch.cos,
            functional.elu,
            torch.exp,
            torch.floor,
            functional.gelu,
            functional.hardswish,
            functional.leaky_relu,
            torch.neg,
            torch.sigmoid,
            torch.sin,
            lambda x: x**2,
            torch.tanh,
            torch.relu,
            functional.hardtanh,
            lambda x: x.softmax(-1),
            torch.clone,
        )
    ),
    ("Log SquareRoot ReciprocalSquareRoot"): lambda: unary(
        lambda x: x.abs().log(), lambda x: x.abs().sqrt(), lambda x: x.abs().rsqrt()
    ),
    "Add Subtract Multiply Div Minimum Maximum BatchMatrixMultiply": lambda: each_of(
        torch.add,
        torch.sub,
        torch.mul,
        torch.div,
        torch.minimum,
        torch.maximum,
        lambda x, y: x[0] @ y[1].mT,
        lambda x, y: (x + y[:1, :, :1]).relu(),
    ),
    (
        "Concatenate2 Concatenate3 Concatenate4 Concatenate5 StaticSlice "
        "StaticReshape StaticTranspose StaticConstantPad"
    ): lambda: each_of(
        *(lambda x, y, n=n: torch.cat([x, y, x + 1, y + 1, x * y][:n], n - 2) for n in range(2, 6)),
        lambda x, _: x[:, 1:3, :, 2:].reshape(2, -1).T,
        lambda x, _: functional.pad(x, (1, 2, 0, 3), value=0.5),
    ),
    "Conv2d DepthwiseConv2d ConvTranspose2d FullyConnected PReLU": lambda: each_of(
        nn.Conv2d(4, 6, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2),
        nn.Conv2d(4, 8, 3, groups=4, bias=False),
        nn.Sequential(nn.ZeroPad2d((0, 1, 2, 0)), nn.Conv2d(4, 3, 3), nn.ReLU6()),
        nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, groups=2),
        nn.Linear(7, 5),
        nn.PReLU(4),
        nn.BatchNorm2d(4),
    ),
    "MaxPooling2d AvgPooling2d GlobalAvgPooling2d StaticResizeBilinear2D": lambda: each_of(
        nn.MaxPool2d(3, 2, 1),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.AdaptiveAvgPool2d(1),
        lambda x, _: x.max(2, keepdim=True)[0],
        nn.Upsample((9, 4), mode="bilinear"),
        nn.Upsample((5, 11), mode="bilinear", align_corners=True),
    ),
}


def both(folder, model, inputs, calls=None, xnnpack=True, **options):
    """Our outputs, the real runtime's, and the payloads."""
    oracle.export(folder, {"forward": (model, inputs)}, xnnpack=xnnpack, **options)
    theirs = oracle.run(folder, [("forward", each) for each in calls or [inputs]])
    method = runtime.load(folder / "model.pte", data=next(folder.glob("*.ptd"), None)).load_method()
    payloads = [read_payload(each.payload) for each in read_program(folder / "model.pte").methods["forward"].delegates]
    return (
        [x for each in calls or [inputs] for x in method.execute(each)],
        [x for each in theirs for x in each],
        payloads,
    )


def dtypes_in(payloads):
    return {value.dtype for payload in payloads for value in payload.values.values()}


def test_the_groups_cover_every_node_that_we_run():
    assert {kind for kinds in GROUPS for kind in kinds.split()} | {
        "Convert",
        "ELU",
        "ApproxGelu",
        "ArgMaxPooling2d",
    } == nodes.FUNCTIONS.keys()


@pytest.mark.parametrize("kinds", GROUPS)
def test_float_nodes(tmp_path, kinds):
    ours, theirs, payloads = both(tmp_path, GROUPS[kinds](), (torch.randn(2, 4, 6, 7), torch.randn(2, 4, 6, 7)))
    assert {node.kind for payload in payloads for node in payload.nodes} >= set(kinds.split())
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=1e-4)
    kernels = Inspector.open(tmp_path).table().query("kind == 'kernel'")
    assert (kernels["module"].notna() | kernels["role"].notna()).mean() > 0.9


def between_linears(layer, dtype=torch.float32):
    return nn.Sequential(nn.Linear(32, 32), layer, nn.Linear(32, 8)).eval().to(dtype), (torch.randn(4, 32).to(dtype),)


@oracle.since_1_6
@pytest.mark.parametrize(
    "layer, dtype, kinds, decibels",
    [
        (nn.GELU("tanh"), torch.float32, {"ApproxGelu"}, 110),
        (nn.ELU(0.5), torch.float32, {"ELU"}, 110),
        (nn.SiLU(), torch.float16, {"Sigmoid", "Multiply"}, 45),
        (nn.Sigmoid(), torch.bfloat16, {"Sigmoid"}, 30),
    ],
)
def test_what_1_6_delegates_is_replayed_linked_and_cut(tmp_path, layer, dtype, kinds, decibels):
    model, inputs = between_linears(layer, dtype)
    ours, theirs, (payload,) = both(tmp_path, model, inputs, xnnpack=XnnpackPartitioner(enable_bf16=True))
    assert {node.kind for node in payload.nodes} == kinds | {"FullyConnected"}
    assert snr_db(ours[0], theirs[0]) > decibels
    kernels = Inspector.open(tmp_path).table().query("kind == 'kernel' and role.isna()")
    assert sorted(kernels["module"].fillna("none")) == ["0", *["1"] * len(kinds), "2"]
    assert Inspector.open(tmp_path).numerics(inputs=inputs, outputs=theirs[0]).attrs["verdict"] == "match"
    assert etscope.bisect(tmp_path, inputs=inputs).attrs["verdict"] == "match"


@pytest.mark.parametrize(
    "name, decibels", [("conv_xnnpack", 100), ("encoder_xnnpack", 100), ("conv_int8", 35), ("encoder_int8", 35)]
)
def test_whole_models_and_their_inner_events(real, tmp_path, name, decibels):
    capture, tracer = real(name), runtime.Tracer(tensors="all")
    outputs = runtime.load(capture.folder / "model.pte").load_method(tracer=tracer).execute(capture.calls[0][1])
    assert snr_db(outputs[0], capture.outputs[0][0]) > decibels
    tracer.save(tmp_path / "trace.etdp")
    for pte in (capture.folder / "model.pte", None):
        inspector = Inspector.open(tmp_path, etrecord=capture.folder / "model.etrecord", pte=pte)
        kernels = inspector.table().query("kind == 'kernel'")
        weighted = kernels[kernels["name"].str.contains("Conv2d|Fully")]
        assert len(weighted) == weighted["module"].nunique() > 6 and (weighted["attribution"] == "exact").all()
        assert len(inspector.tensors().query("role == 'inner'")) == len(kernels)


LAYERS = {
    "conv": lambda: nn.Sequential(nn.Conv2d(8, 8, 3), nn.ReLU()),
    "bare_conv": lambda: nn.Conv2d(8, 8, 3),
    "depthwise": lambda: nn.Conv2d(8, 8, 3, groups=8),
    "transposed": lambda: nn.ConvTranspose2d(8, 4, 2),
    "linear": lambda: nn.Linear(16, 24),
    "add": lambda: Function(lambda x: x + x.flip(1)),
}


@pytest.mark.parametrize(
    "name, per_channel", [*((name, name != "transposed") for name in LAYERS), ("conv", False), ("linear", False)]
)
def test_static_int8_is_within_one_step(tmp_path, name, per_channel):
    inputs = (torch.randn(2, 8, 9, 16),)
    (ours,), (theirs,), payloads = both(
        tmp_path, oracle.quantize(LAYERS[name]().eval(), inputs, per_channel=per_channel), inputs
    )
    output = [value for value in payloads[-1].values.values() if value.dtype == "qint8" and not value.constant][-1]
    assert (ours - theirs).abs().max() <= 1.001 * output.quantization["scale"] and (
        ours - theirs
    ).abs().mean() < 0.02 * output.quantization["scale"]


@pytest.mark.parametrize(
    "name, ranges, dtype",
    [
        ("linear", {}, "qcint8"),
        ("bare_conv", {}, "qcint8"),
        ("linear", {"weight_qmin": -8, "weight_qmax": 7}, "qcint4"),
    ],
)
def test_dynamic_int8_reaches_60_db(tmp_path, name, ranges, dtype):
    inputs = (torch.randn(2, 8, 9, 16) * torch.rand(2, 8, 1, 1),)
    (ours,), (theirs,), payloads = both(
        tmp_path, oracle.quantize(LAYERS[name]().eval(), inputs, dynamic=True, **ranges), inputs
    )
    assert dtypes_in(payloads) >= {"qdint8", dtype} and snr_db(ours, theirs) > 60


def test_nodes_that_the_default_partitioner_leaves_out(tmp_path):
    class AnyMax(node_configs.MaxDimConfig):
        def check_constraints(self, node, program):
            return True

    model = Function(lambda x: (functional.elu(x, 0.7), *x.max(2, keepdim=True), *x.max(3, keepdim=True)))
    ours, theirs, payloads = both(
        tmp_path,
        model,
        (torch.randn(1, 3, 4, 5),),
        xnnpack=XnnpackPartitioner([generic_node_configs.EluConfig, AnyMax]),
    )
    assert {node.kind for payload in payloads for node in payload.nodes} >= {"ELU", "ArgMaxPooling2d"}
    torch.testing.assert_close(ours, theirs)


def test_groupwise_int4(tmp_path):
    ours, theirs, payloads = both(tmp_path, *models.int4_chain())
    assert "qbint4" in dtypes_in(payloads) and snr_db(ours[0], theirs[0]) > 60


def test_fp16(tmp_path):
    model, (x,) = models.conv_net()
    folder = tmp_path / "half"
    ours, theirs, payloads = both(folder, model.half(), (x.half(),))
    assert "fp16" in dtypes_in(payloads) and ours[0].dtype == torch.float16 and snr_db(ours[0], theirs[0]) > 40


def test_channels_last_inputs(tmp_path):
    x = torch.randn(2, 3, 5, 6).contiguous(memory_format=torch.channels_last)
    ours, theirs, _ = both(tmp_path, nn.Sequential(nn.Conv2d(3, 4, 2), nn.Tanh()), (x,))
    torch.testing.assert_close(ours, theirs)


def test_dynamic_shapes(tmp_path):
    model = Function(lambda layer, x: layer(x).reshape(-1, 2, 3).softmax(-1), nn.Linear(4, 6))
    shapes = {"forward": (({0: torch.export.Dim("n", max=8)},),)}
    ours, theirs, _ = both(
        tmp_path, model, (torch.randn(3, 4),), [(torch.randn(n, 4),) for n in (3, 8, 2)], dynamic_shapes=shapes
    )
    torch.testing.assert_close(ours, theirs)


def test_weights_that_are_inputs(tmp_path):
    model, inputs = Function(functional.linear), (torch.randn(3, 4), torch.randn(5, 4))
    ours, theirs, payloads = both(
        tmp_path, model, inputs, xnnpack=XnnpackPartitioner(force_non_static_weights_for_f32_linear=True)
    )
    assert payloads
    torch.testing.assert_close(ours, theirs)


def test_weights_inside_the_payload_as_older_exporters_wrote_them(tmp_path, monkeypatch):
    from executorch.backends.xnnpack import xnnpack_preprocess

    stores, make_store, serialize = [], xnnpack_preprocess.NamedDataStore, xnnpack_preprocess.serialize_xnnpack_binary

    def inline(graph, data):
        for entry in graph.constant_data[1:]:
            stored = stores[-1].buffers[stores[-1].pte_data[entry.named_key].buffer_index]
            entry.offset, entry.named_key = len(data), None
            data += bytes(stored) + bytes(-len(stored) % 16)
        return serialize(graph, data)

    monkeypatch.setattr(xnnpack_preprocess, "NamedDataStore", lambda: stores.append(make_store()) or stores[-1])
    monkeypatch.setattr(xnnpack_preprocess, "serialize_xnnpack_binary", inline)
    ours, theirs, payloads = both(tmp_path, *models.chain(8, 8, 4))
    assert not any(isinstance(constant, str) for constant in payloads[0].constants)
    torch.testing.assert_close(ours, theirs)


def test_an_unknown_node_is_refused_by_name(real, monkeypatch):
    monkeypatch.delitem(nodes.FUNCTIONS, "DepthwiseConv2d")
    with pytest.raises(ExecutionError, match="instruction 0 .*cannot run: DepthwiseConv2d"):
        runtime.load(real("conv_xnnpack").folder / "model.pte").load_method()
