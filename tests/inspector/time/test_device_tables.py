"""The tables of real captures whose work is on a delegate's clock, or inside opaque calls."""

import pytest

from etscope import Inspector
from etscope.etdump.reader import read_trace
from etscope.inspector.time.labels import briefly
from tests.retiming import QNN_TOTAL
from tests.stored import device, stored

VULKAN = device("vulkan-block")
OPENVINO = device("openvino-block")
SECOND_CALL = "norm2, ffn.up, ffn.act, ffn.down, (root)"


@pytest.mark.parametrize("by", ["event", "op", "module", "source", "backend"])
@pytest.mark.parametrize("name, clock", [("vulkan-block", "gpu"), ("qnn-cnn", "qnn cycles")])
def test_the_work_comes_first_and_each_clock_adds_up_alone(name, clock, by):
    inspector = Inspector.open(device(name))
    assert inspector.table(by, top=1)["clock"].tolist()[:2] == [clock, "cpu"]
    sums = inspector.table(by).groupby("clock")["self_time"].sum()
    method = inspector.table("method").iloc[0]
    assert method["work_clock"] == clock
    assert [sums[clock], sums["cpu"]] == pytest.approx([method["work_time"], method["total_time"]])


def test_a_runs_work_is_the_total_that_qnn_logged():
    inspector = Inspector.open(device("qnn-cnn"))
    trace = read_trace(device("qnn-cnn") / "trace.etdp")
    logged = [
        end for code, end in zip(trace.profile.name, trace.profile.end, strict=True) if trace.text(code) == QNN_TOTAL
    ]
    assert inspector.table("run")["work_time"].tolist() == logged
    converted = Inspector.open(device("qnn-cnn"), clock_hz=1e9).table("run", unit="ns")
    assert converted["work_time"].tolist() == pytest.approx(logged)
    assert set(converted["work_unit"]) == {"ns"}


def test_the_summary_shows_the_shaders_and_then_the_hosts_side(cli):
    work, host = cli("inspect", VULKAN, "--warmup", 1, "--top", 4).out.split("On the host's clock")
    assert "The work is on the gpu clock" in work
    assert "ffn.up" in work and "ETVK" not in work
    assert "ETVK_COMPUTE_GRAPH_EXECUTE" in host and "atan" in host


def test_the_hosts_wait_is_named_and_lies_inside_the_root():
    table = Inspector.open(VULKAN).table("module")
    host = table[table["clock"] == "cpu"].set_index("module")["total_time"]
    assert host[""] == pytest.approx(host["(delegate calls)"] + host["squash"])


def test_the_roofline_is_of_shaders_and_of_cycles():
    shaders = Inspector.open(VULKAN).roofline().set_index("module")
    assert shaders.loc["ffn.up", ["flops", "clock"]].tolist() == [2 * 24 * 32 * 160, "gpu"]
    cycles = Inspector.open(device("qnn-cnn")).roofline().set_index("module").loc["body"]
    assert cycles["flops"] == 2 * 12 * 12 * 48 * 8 * 3 * 3
    assert cycles["flops_per_cycle"] == pytest.approx(cycles["flops"] / cycles["self_time"])
    at_one_gigahertz = Inspector.open(device("qnn-cnn"), clock_hz=1e9).roofline().set_index("module").loc["body"]
    assert at_one_gigahertz["gflops"] == pytest.approx(cycles["flops_per_cycle"])


@pytest.mark.parametrize("by", ["op", "module", "source"])
def test_each_opaque_call_is_a_row_with_its_layers(by):
    inspector = Inspector.open(OPENVINO)
    rows = inspector.table(by).set_index(by)
    calls = inspector.table().query("kind == 'delegate'").set_index("instruction")
    assert rows.loc["(delegate @2)", "holds"] == calls.loc[2, "holds"] == SECOND_CALL
    assert rows.loc["(delegate @0)", "self_time"] == calls.loc[0, "self_time"]
    assert {"(delegate @0)", "(delegate @2)"} <= set(Inspector.open(OPENVINO / "trace.etdp").table(by)[by])


def test_the_summary_has_each_opaque_call(cli):
    lines = cli("inspect", OPENVINO).out.splitlines()
    (second,) = [line for line in lines if line.startswith("(delegate @2)")]
    assert second.endswith("norm2, ffn (3 layers), (root)")


@pytest.mark.parametrize(
    "holds, short",
    [
        ("a.x, a.y", "a.x, a.y"),
        ("stem, a.x, a.y, a.z, head", "stem, a (3 layers), head"),
        (", ".join(f"net.{block}.{layer}" for block in "ab" for layer in "xyz"), "net.a (3 layers), net.b (3 layers)"),
        (", ".join(f"net.{number}" for number in range(9)), "net.0, net.1, 6 more, net.8"),
    ],
)
def test_a_long_list_of_layers_is_shortened(holds, short):
    assert briefly(holds) == short


def test_a_capture_on_the_host_alone_gains_no_column():
    inspector = Inspector.open(stored("conv_xnnpack"))
    tables = [inspector.triage(), inspector.delegation(), inspector.roofline(), inspector.graph()]
    assert not any("clock" in table or "holds" in table for table in tables)
    assert "work_time" not in inspector.table("run")
