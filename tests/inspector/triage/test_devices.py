"""Triage of real Vulkan, QNN and OpenVINO traces, some of them with chosen kernels slowed."""

import pytest

from etscope import Inspector
from tests.retiming import rescaled, slowing
from tests.stored import device


@pytest.fixture
def findings(tmp_path):
    def of(name, clock_hz=None, **options):
        folder = rescaled(device(name), tmp_path / str(len(list(tmp_path.iterdir()))), seed=0, runs=8, **options)
        return Inspector.open(folder, clock_hz=clock_hz).triage().set_index("finding")

    return of


@pytest.mark.parametrize("name", ["vulkan-block", "qnn-block"])
def test_one_cheap_op_between_two_calls_is_found(name):
    table = Inspector.open(device(name)).triage().set_index("finding")
    assert table.loc["split graph", ["module", "op", "clock"]].tolist() == ["squash", "atan", "cpu"]
    assert not table["advice"].str.contains("XNNPACK|channels-last|multiples of 8").any()


def test_slow_staging_shaders_are_copies(findings):
    table = findings("vulkan-block", slower=slowing("nchw_to_image", 1000), host_speed=6)
    assert (table.index[0], table["clock"].iloc[0]) == ("layout and copies", "gpu")
    assert table["share"].iloc[0] > 0.8
    assert "nchw_to_image" in table["evidence"].iloc[0]


def test_a_layer_that_is_slow_for_its_size_is_named(findings):
    slow_out = slowing('"dispatch_id": 27', 200)
    table = findings("vulkan-block", slower=slow_out, host_speed=4)
    assert table.loc[["slow for its size"]].iloc[0][["module", "clock"]].tolist() == ["attn.out", "gpu"]


def test_the_dominant_layer_and_the_conversions_in_cycles():
    table = Inspector.open(device("qnn-cnn")).triage().set_index("finding")
    assert table.loc["dominant layer", ["module", "clock"]].tolist() == ["body", "qnn cycles"]
    assert table.loc["quantize and dequantize", "share"] == pytest.approx(0.18, abs=0.01)


def test_a_call_that_takes_far_longer_than_its_shaders(findings):
    assert "delegate call overhead" not in findings("vulkan-block").index
    table = findings("vulkan-block", host_speed=10)
    assert table.index[0] == "delegate call overhead"
    assert table.loc[["delegate call overhead", "split graph"], "share"].sum() == pytest.approx(0.92, abs=0.02)


def test_cycles_are_set_against_the_host_only_at_a_known_rate(findings):
    assert "delegate call overhead" not in findings("qnn-cnn").index
    assert "delegate call overhead" in findings("qnn-cnn", clock_hz=1e9).index


def test_the_delegation_table_times_each_op_on_its_own_clock(cli):
    table = Inspector.open(device("vulkan-block")).delegation()
    rows = table.set_index(["op", "clock"])
    assert table.iloc[0][["op", "clock", "delegated"]].tolist() == ["linear", "gpu", 6]
    assert rows.loc[("atan", "cpu"), "undelegated"] == 1
    assert table.groupby("clock")["share"].sum().tolist() == pytest.approx([1, 1], abs=0.01)
    top = cli("triage", device("vulkan-block"), "--delegation", "--top", 1, "--format", "json").json["rows"]
    assert [row["clock"] for row in top] == ["gpu", "cpu"]


def test_triage_says_that_it_cannot_see_into_opaque_calls(cli):
    text = cli("triage", device("openvino-block"), "--select", "0:2").out
    assert text.startswith("No findings outside the delegate calls")
    assert "(delegate @0)" in text and "(delegate @2)" in text and "OpenvinoBackend" in text


def test_a_shader_that_was_pre_empted_is_not_blamed():
    inspector = Inspector.open(device("vulkan-block"))
    up = inspector.table().query("module == 'ffn.up' and op == 'linear'").iloc[0]
    assert up["p50"] > 5 * up["min"]
    assert {"slow for its size", "dominant layer"}.isdisjoint(inspector.triage()["finding"])


def test_a_fused_op_that_qnn_logs_too_is_counted_once():
    assert Inspector.open(device("qnn-cnn")).delegation().set_index("op").loc["relu", "delegated"] == 2


def test_evenly_spread_cycles_are_said_to_be_so(cli):
    assert cli("triage", device("qnndump-mlp")).out.startswith("The work of forward is on the qnn cycles clock")


def test_a_cheaper_layer_is_no_longer_dominant(findings):
    assert findings("qnn-cnn").loc["dominant layer", "module"] == "body"
    events = Inspector.open(device("qnn-cnn")).table()
    names = tuple(events.loc[events["module"].isin(["body", "body_relu"]), "name"])  # QNN fuses the two.
    cheaper = findings("qnn-cnn", slower=lambda name, instruction, run: 0.1 if name.startswith(names) else 1)
    assert "body" not in set(cheaper.loc[cheaper.index == "dominant layer", "module"])


def test_a_call_with_more_to_do_is_no_longer_mostly_overhead(findings):
    assert "delegate call overhead" in findings("vulkan-block", host_speed=10).index
    busier = findings("vulkan-block", host_speed=20, slower=slowing("kernel_name", 20))
    assert "delegate call overhead" not in busier.index
