"""The reference runtime, against the real one."""

import itertools

import pytest
import torch
from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc
from torch import nn

import etscope
from etscope import ExecutionError, Inspector, UsageError, runtime
from etscope.export import lower
from etscope.program.model import KernelCall, Placement, Tensor
from etscope.program.reader import read_program
from etscope.program.writer import encode_program
from tests import captures, models, oracle

pytestmark = pytest.mark.torch

UNDELEGATED = [name for name in captures.RECIPES if not name.endswith(("xnnpack", "int8"))]


def replay(capture, **options):
    program = runtime.load(capture.folder / "model.pte", data=next(capture.folder.glob("*.ptd"), None))
    methods = {name: program.load_method(name, **options) for name in program.method_names}
    return [methods[name].execute(inputs) for name, inputs in capture.calls]


def edited(path, edit):
    program = read_program(path)
    edit(program.methods["forward"])
    return runtime.load(b"".join(encode_program(program)))


@pytest.mark.parametrize("fold", [True, False])
@pytest.mark.parametrize("name", UNDELEGATED)
def test_outputs_equal_the_real_runtimes(real, name, fold):
    tolerance = {"atol": 0.02, "rtol": 0.02} if name == "bfloat16" else {}
    torch.testing.assert_close(replay(real(name), fold_constants=fold), real(name).outputs, equal_nan=True, **tolerance)


@pytest.mark.parametrize("dynamic", [False, True])
def test_undelegated_quantized_ops_equal_the_real_runtimes(tmp_path, dynamic):
    import executorch.kernels.quantized  # noqa: F401

    model, inputs = models.chain(16, 16, 4)
    expected = oracle.capture(tmp_path, oracle.quantize(model, inputs, dynamic=dynamic), inputs, runs=1)[0]
    torch.testing.assert_close(runtime.load(tmp_path / "model.pte").load_method().execute(inputs), expected)
    rows = Inspector.open(tmp_path).table().query("op == 'dequantize_per_channel'")
    assert sorted(rows["module"]) == ["steps.0", "steps.1"]


@pytest.mark.parametrize("name, columns", [("embedding_byte", 8), ("embedding_4bit", 4), ("embedding_2bit", 2)])
def test_quantized_embeddings_equal_the_real_runtimes(tmp_path, name, columns):
    import executorch.exir.passes._quant_patterns_and_replacements
    import executorch.kernels.quantized  # noqa: F401

    codes, scales = (
        torch.randint(100, (9, columns), dtype=torch.int8 if columns == 8 else torch.uint8),
        torch.rand(9, 2),
    )
    lookup = getattr(torch.ops.quantized_decomposed, name).dtype
    limit = {8: 128, 4: 8, 2: 2}[columns]
    model, inputs = (
        models.Function(lambda ids: lookup(codes, scales, None, -limit, limit - 1, ids, dtype=torch.float32)),
        (torch.tensor([[3, 8, 0]]),),
    )
    expected = oracle.capture(tmp_path, model, inputs, runs=1)[0]
    torch.testing.assert_close(runtime.load(tmp_path / "model.pte").load_method().execute(inputs), expected)


def test_a_bad_memory_plan_shows(real):
    def overlap_everything(method):
        for value in method.values:
            if isinstance(value, Tensor) and value.placement:
                value.placement = Placement(1, 0)

    capture = real("encoder")
    untouched, broken = (
        edited(capture.folder / "model.pte", edit).load_method().execute(capture.calls[0][1])
        for edit in (id, overlap_everything)
    )
    torch.testing.assert_close(untouched, capture.outputs[0])
    assert not torch.allclose(broken[0], capture.outputs[0][0], atol=1e-2)


@pytest.mark.parametrize(
    "inputs, message",
    [
        ((), "has 1 inputs, and 0"),
        ((torch.ones(7, 8),), r"float32\[7,8\], and must be float32\[6,8\]\*"),
        ((torch.ones(2, 8).long(),), "int64"),
        ((3,), "is 3"),
    ],
)
def test_inputs_are_checked(real, inputs, message):
    with pytest.raises(UsageError, match=message):
        runtime.load(real("dynamic").folder / "model.pte").load_method().execute(inputs)


def test_everything_missing_is_reported_at_once(real):
    def rename(method):
        method.delegates[0].backend = "NpuBackend"
        method.instructions += [KernelCall("vendor::blur", "out", (0,)), KernelCall("aten::no_such_op", "out", (0,))]

    with pytest.raises(ExecutionError, match="NpuBackend.*vendor::blur.out, aten::no_such_op.out"):
        edited(real("conv_xnnpack").folder / "model.pte", rename).load_method()
    with pytest.raises(ExecutionError, match="and 1 more. Pass the .ptd file with `data=`"):
        runtime.load(real("external").folder / "model.pte").load_method()


def test_an_error_names_the_instruction(real):
    with pytest.raises(
        ExecutionError, match=r"instruction \d+ of forward \(aten::embedding.out\) failed: index out of range"
    ):
        runtime.load(real("encoder").folder / "model.pte").load_method().execute([torch.full((1, 6), 999)])


@torch.library.custom_op("etscope_tests::shift", mutates_args=())
def shift(x: torch.Tensor, by: float) -> torch.Tensor:
    return x + by


shift.register_fake(lambda x, by: torch.empty_like(x))


def test_users_operators_run():
    x = torch.randn(3)
    program = lower(models.Function(lambda x: shift(x, 2.0).relu()), (x,)).buffer
    torch.testing.assert_close(runtime.load(program).load_method().execute([x]), [(x + 2).relu()])
    replaced = runtime.load(program, operators={"etscope_tests::shift": lambda x, by: x * by})
    torch.testing.assert_close(replaced.load_method().execute([x]), [(x * 2).relu()])


def traced(capture, folder, **options):
    tracer = runtime.Tracer(**options)
    outputs = replay(capture, tracer=tracer)
    tracer.save(folder / "trace.etdp")
    return Inspector.open(folder, pte=capture.folder / "model.pte"), outputs


@pytest.mark.parametrize("name", ["loop", "branch", "stateful", "encoder"])
def test_our_trace_has_the_real_ones_events_and_tensors(real, tmp_path, name):
    def sequence(folder):
        events = [event for block in oracle.decoded_blocks(folder / "trace.etdp") for event in block.events]
        return [(p.name.removesuffix(" (folded)"), p.instruction_id) for event in events if (p := event.profile_event)]

    ours, _ = traced(real(name), tmp_path, tensors="all")
    assert sequence(tmp_path) == sequence(real(name).folder)
    for mine, theirs in zip(
        ours.tensors(2)["value"], Inspector.open(real(name).folder).tensors(2)["value"], strict=True
    ):
        torch.testing.assert_close(torch.tensor(mine.numpy()), torch.tensor(theirs.numpy()))


def test_a_fake_clock_spans_folding_and_allocations(tmp_path):
    model, inputs = nn.Linear(4, 4), (torch.randn(2, 4),)
    lower(model, inputs).save(tmp_path)
    tracer = runtime.Tracer(clock=itertools.count(step=1000).__next__, allocations=True)
    method = runtime.load(tmp_path / "model.pte").load_method(tracer=tracer)
    with tracer.span("request"):
        method.execute(inputs)
    tracer.save(tmp_path / "trace.etdp")
    inspector = Inspector.open(tmp_path)
    rows = inspector.table(unit="us").set_index("op")
    assert (rows.loc["addmm", "self_time"], rows.loc["permute_copy", "role"], rows["self_time"].sum()) == (
        1,
        "folded",
        3,
    )
    assert inspector.table("span", unit="us")[["name", "mean_time"]].values.tolist() == [["request", 5]]
    load = deserialize_from_etdump_flatcc((tmp_path / "trace.etdp").read_bytes()).run_data[0]
    assert (load.allocators[0].name, load.events[0].allocation_event.allocation_size) == (
        "arena 1",
        read_program(tmp_path / "model.pte").methods["forward"].arena_sizes[1],
    )


def test_capture_modes_and_bfloat16(real, tmp_path):
    inspector, outputs = traced(real("bfloat16"), tmp_path, tensors="outputs")
    (result,) = inspector.tensors()["value"]
    assert result.dtype.name == "bfloat16" and torch.equal(torch.tensor(result.numpy()), outputs[0][0].float())
    inspector, _ = traced(real("bfloat16"), tmp_path, tensors="all", tensor_filter=lambda _, name: "tanh" in name)
    assert inspector.tensors().query("role == 'output'")["op"].tolist() == ["tanh", "tanh"]


@pytest.mark.parametrize("name", ["float8_e5m2", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz"])
def test_float8_widens_as_torch_does(name):
    from etscope.tensors.torch_bridge import from_torch

    every = torch.arange(256, dtype=torch.uint8).view(getattr(torch, name))
    assert isinstance(from_torch(every), etscope.TensorData)
    torch.testing.assert_close(torch.tensor(from_torch(every).numpy()), every.float(), equal_nan=True, atol=0, rtol=0)


@pytest.mark.parametrize("xnnpack", [False, True])
def test_views_that_have_no_instruction(tmp_path, xnnpack):
    """One is of a result that is folded at load, and one is a delegate's input."""

    def function(linear, x):
        steps = torch.arange(12.0).cumsum(0).view(3, 4)
        return linear(x.cumsum(0).view(3, 4)) + steps

    class NoViews(oracle.XnnpackPartitioner):
        def __init__(self):
            super().__init__()
            del self.target_partitioner_configs["view_copy.default"]

    model, inputs = models.Function(function, torch.nn.Linear(4, 4)).eval(), (torch.randn(12),)
    oracle.export(tmp_path, {"forward": (model, inputs)}, xnnpack=xnnpack and NoViews())
    torch.testing.assert_close(runtime.load(tmp_path / "model.pte").load_method().execute(inputs), [model(*inputs)])
