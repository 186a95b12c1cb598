"""The delegate interface, `fused` and `lowbit`, against eager PyTorch."""

import json
import random
import re
from pathlib import Path

import pytest
import torch
from torch import nn

import etscope
from etscope import ExecutionError, ExportError, Inspector, UsageError, runtime
from etscope.backends.fused.execution import FusedBackend
from etscope.backends.fused.lowering import FusedLowering
from etscope.backends.lowbit import packing, payload
from etscope.backends.lowbit.kernels import KERNELS, KernelEntry
from etscope.backends.lowbit.selector import Selector
from etscope.errors import Damage
from etscope.etrecord.graph import NOT_DELEGATED_KEY
from etscope.etrecord.record import Record
from etscope.export import Lowering, lower
from etscope.extensions import registry
from etscope.inspector.numerics.metrics import snr_db
from tests import models
from tests.export.test_export import CASES
from tests.stored import ROOT

pytestmark = pytest.mark.torch

MANUAL = ROOT / "docs" / "delegates.md"


def loaded(model, inputs, backends, compiling=None, tracer=None, dynamic_shapes=None, **running):
    lowered = lower(model, inputs, backends=backends, backend_options=compiling, dynamic_shapes=dynamic_shapes)
    return runtime.load(lowered.buffer).load_method(backend_options=running, tracer=tracer)


@pytest.mark.parametrize("name, fuser", [*((name, "fold") for name in CASES), ("conv", "none"), ("encoder", "none")])
def test_fused_matches_eager_before_and_after_specialising(name, fuser):
    model, inputs = CASES[name]()
    method = loaded(model, inputs, ["fused"], {"fused": {"fuser": fuser}}, fused={"executor": "profiling"})
    for _ in range(4):
        torch.testing.assert_close(
            method.execute(inputs),
            torch.utils._pytree.tree_leaves(model(*inputs)),
            atol=1e-4,
            rtol=1e-4,
            check_stride=False,
        )


def test_fold_merges_batch_norm_and_activations():
    table = etscope.profile(*models.conv_net(), backends=["fused"], runs=1).table().query("kind == 'kernel'")
    fused = table.dropna(subset="fused").set_index("module")["fused"]
    assert (fused["stages.0.squeeze"], fused["stages.0.spread"], fused["stages.0"]) == (
        "relu",
        "_native_batch_norm_legit_no_training",
        "relu",
    )


def test_specialisation_and_fallback_are_in_the_trace(tmp_path):
    model, tracer = models.Chain([8, 8, 4]), runtime.Tracer()
    method = loaded(
        model,
        (torch.randn(3, 8),),
        ["fused"],
        tracer=tracer,
        dynamic_shapes=({0: torch.export.Dim("n", max=9)},),
        fused={"executor": "profiling"},
    )
    for rows in (5, 3, 3, 3, 7, 3):
        x = torch.randn(rows, 8)
        torch.testing.assert_close(method.execute([x]), [model(x)])
    tracer.save(tmp_path / "trace.etdp")
    calls = Inspector.open(tmp_path).table().set_index("name")["calls"]
    assert calls[["specialize", "guard", "fallback"]].tolist() == [1, 2, 1]


def test_inductor_compiles_only_if_allowed_and_able(monkeypatch):
    model, inputs = models.Function(lambda x, y: ((x * y).sin() + 1).relu().sum(0)), (torch.randn(8, 8), torch.randn(8))
    program = runtime.load(
        lower(model, inputs, backends=["fused"], backend_options={"fused": {"fuser": "inductor"}}).buffer
    )
    with pytest.raises(ExecutionError, match="allow_compile"):
        program.load_method()
    allowed = {"fused": {"allow_compile": True}}
    torch.testing.assert_close(program.load_method(backend_options=allowed).execute(inputs), [model(*inputs)])
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(ExecutionError, match=r"needs a C\+\+ compiler"):
        program.load_method(backend_options=allowed)


def test_partitions_of_random_graphs_never_form_a_cycle():
    generator = random.Random(0)
    for _ in range(8):
        wiring = [
            (
                generator.choice([torch.add, torch.mul, torch.maximum, torch.sub]),
                generator.randrange(n),
                generator.randrange(n),
            )
            for n in range(2, 20)
        ]

        def forward(x, wiring=wiring):
            values = [x, torch.arange(5.0) / 5 + 0.1]
            for function, a, b in wiring:
                values.append(function(values[a], values[b]))
            return values[-4:]

        x = torch.rand(5)
        method = loaded(models.Function(forward), (x,), ["fused"], {"fused": {"skip": "maximum sub"}})
        torch.testing.assert_close(method.execute([x]), forward(x))


def test_a_split_program_is_attributed_exactly_and_says_why_ops_stayed_out(tmp_path):
    model, inputs = models.encoder(width=32)
    options = {"fused": {"skip": "native_layer_norm"}, "lowbit": {"format": "int8"}}
    inspector = etscope.profile(
        model, inputs, backends=["lowbit", "fused"], backend_options=options, runs=2, tensors="all", folder=tmp_path
    )
    table = inspector.table().query("kind in ('kernel', 'operator')")
    assert (
        set(table["backend"]) == {"EtscopeFused", "EtscopeLowbit", "undelegated"}
        and (table["attribution"] == "exact").all()
    )
    lowbit = table[table["backend"] == "EtscopeLowbit"]
    assert sorted(lowbit["module"]) == sorted(
        name for name, module in model.named_modules() if isinstance(module, nn.Linear)
    )
    assert (
        lowbit["kernel"].isin([kernel.name for kernel in KERNELS]).all()
        and lowbit["kernel_reason"].str.startswith("fastest for int8").all()
    )
    tensors = inspector.tensors()
    assert len(tensors.query("role == 'inner'")) >= (table["kind"] == "kernel").sum()
    assert snr_db(torch.tensor(tensors["value"].iloc[-1].numpy()), model(*inputs)) > 30
    (reason,) = {
        node.metadata[NOT_DELEGATED_KEY]
        for node in Record(tmp_path / "model.etrecord").method_graph("forward").nodes
        if NOT_DELEGATED_KEY in node.metadata
    }
    assert reason == "lowbit: it is not a linear layer; fused: the `skip` option names it"


def test_two_instances_with_two_backends_hold_four_sets_of_options():
    program = runtime.load(lower(*models.chain(32, 32, 16), backends=["lowbit", "fused"]).buffer)
    shared = {"fused": {"executor": "profiling"}, "lowbit": {"kernel": "portable"}}
    first, second = program.load_method(backend_options=shared), program.load_method(backend_options=shared)
    second.set_backend_options({"lowbit": {"kernel": "torch_int4"}})
    first.set_backend_options({"fused": {"executor": "simple"}})
    shared["lowbit"]["kernel"] = "dequantized"
    assert [
        (each.backend_options["fused"]["executor"], each.backend_options["lowbit"]["kernel"])
        for each in (first, second)
    ] == [("simple", "portable"), ("profiling", "torch_int4")]
    x = [torch.randn(2, 32)]
    assert 30 < snr_db(second.execute(x)[0], first.execute(x)[0]) < 80, "only the second computes in bfloat16"
    for wrong, message in [
        ({"fused": {"executer": "simple"}}, r"executor \(simple\|profiling\)"),
        ({"fused": {"profile_runs": True}}, "int from 1"),
        ({"npu": {}}, "It uses: "),
    ]:
        with pytest.raises(UsageError, match=message):
            first.set_backend_options({"lowbit": {"kernel": "auto"}} | wrong)
    assert first.backend_options["lowbit"]["kernel"] == "portable"


@pytest.mark.parametrize("concrete", [FusedBackend, FusedLowering])
def test_backends_are_final(concrete):
    with pytest.raises(TypeError, match=f"Mine cannot subclass {concrete.__name__}"):
        type(concrete)("Mine", (concrete,), {})


def test_a_region_is_never_delegated_twice():
    class Greedy(Lowering):
        id = name = "greedy"

        def partition(self, model, nodes, options):
            return dict.fromkeys(model.graph.nodes)

        def preprocess(self, region, options):
            raise AssertionError

    model, inputs = models.chain(4, 4)
    for source, backends in [
        (model, ["fused", Greedy]),
        (model, ["fused", "fused"]),
        (lower(model, inputs, backends=["fused"]), ["lowbit"]),
    ]:
        with pytest.raises(ExportError, match="already delegated|delegated twice"):
            lower(source, inputs, backends=backends)


def test_third_parties_register_through_entry_points(tmp_path, monkeypatch):
    source, entry_points = re.search(
        r"```python\n(.*?)class Wave.*?```toml\n(.*?)```", MANUAL.read_text(), re.S
    ).groups()
    (tmp_path / "trig.py").write_text(source)
    (tmp_path / "trig-1.dist-info").mkdir()
    (tmp_path / "trig-1.dist-info/METADATA").write_text("Name: trig\nVersion: 1\n")
    (tmp_path / "trig-1.dist-info/entry_points.txt").write_text(re.sub(r'project\.entry-points\.|"', "", entry_points))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_installed", registry._installed.__wrapped__)
    inspector = etscope.profile(models.Function(torch.sin), (torch.randn(4),), backends=["trig"], runs=1)
    assert inspector.table().query("kind == 'kernel'")[["backend", "op"]].values.tolist() == [["TrigBackend", "sin"]]


@pytest.mark.parametrize(
    "format, decibels", [("lut1", 4), ("lut2", 9), ("lut3", 15), ("lut4", 22), ("int4", 20), ("int8", 40)]
)
def test_every_kernel_computes_every_format_that_it_claims(format, decibels):
    weight, x = torch.randn(48, 96), torch.randn(5, 96)
    packed = payload.read_weights(memoryview(packing.pack(weight, format, 32).to_bytes()))
    assert len(packed.codes) == weight.numel() * payload.BITS[format] // 8
    for kernel in (kernel for kernel in KERNELS if format in kernel.formats):
        product = kernel.prepare(packed)(x)
        assert snr_db(product, x @ weight.T) > decibels and snr_db(product, x @ packing.unpack(packed).T) > 40


def test_an_unsupported_format_or_kernel_lists_what_is_supported():
    packed = packing.pack(torch.randn(16, 32), "lut2", 32)
    with pytest.raises(Damage, match="fp6 version 1 is not supported.*lut1, lut2"):
        payload.read_weights(memoryview(packed.to_bytes().replace(b"lut2", b"fp6\0")))
    with pytest.raises(ValueError, match="it supports int4.*kernels that can: portable, dequantized"):
        Selector(frozenset(["AVX2"])).choose(packed, 1, "torch_int4")
    with pytest.raises(ValueError, match="needs a CPU with"):
        Selector(frozenset(["DEFAULT"])).choose(packing.pack(torch.randn(16, 32), "int4", 32), 1, "torch_int4")


def test_the_selector_picks_the_fastest_for_the_shape_and_remembers():
    now = [0.0]

    def costing(name, cost):
        return KernelEntry(
            name=name,
            formats=frozenset(["int8"]),
            prepare=lambda _: lambda x: now.__setitem__(0, now[0] + cost(len(x))),
        )

    selector = Selector(
        frozenset(), [costing("per_row", lambda rows: rows), costing("flat", lambda _: 10)], lambda: now[0]
    )
    packed = packing.pack(torch.randn(4, 4), "int8", 4)
    assert [selector.choose(packed, rows).kernel.name for rows in (1, 64)] == ["per_row", "flat"]
    before = now[0]
    assert selector.choose(packed, 64).kernel.name == "flat" and now[0] == before


def test_bench_sweeps_checks_and_records_what_was_in_force(cli, tmp_path):
    arguments = ["bench", "etscope.demo.model:make", "--runs", 2, "--captures", tmp_path, "--format", "json"]
    result = cli(*arguments, "--backend", "none,fused", "--executor", "profiling", "--processes", 2).json
    assert [row["setting"] for row in result["rows"]] == [
        "reference none",
        "reference fused executor=profiling",
    ] and result["verdict"] == "match"
    row = result["rows"][1]
    assert (
        row["steady_low"] < row["steady_time"] < row["steady_high"] and row["first_time"] > 0 and row["traced_time"] > 0
    )
    in_force = json.loads(Path(row["capture"], "capture.json").read_text())["options"]["backend_options"]["fused"]
    assert (in_force["executor"], in_force["fuser"]) == ("profiling", "fold")
    assert Inspector.open(row["capture"]).table("run")["process"].tolist() == [0, 0, 1, 1]
    assert cli(*arguments, "--option", "lowbit.format=lut1", "--processes", 1, status=1).json["verdict"] == "mismatch"
    assert "simple|profiling" in cli(*arguments, "--executor", "fast", status=2).err
