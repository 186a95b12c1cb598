"""Real traces from QNN's HTP emulator."""

import zipfile

import pytest

import etscope
from benchmarks.device_attribution import bare, score
from etscope import Inspector
from etscope.errors import MismatchError
from etscope.etdump.reader import read_trace
from tests.backends.qnn.captures import NAMES, folder, truth
from tests.visualization.embedded import data_of


def cycles(inspector, by="event"):
    return inspector.table(by).query("unit == 'cycles'")


def by_node(inspector):
    rows = cycles(inspector).query("instruction == 0")
    return rows.set_index(rows["name"].map(bare))


def logged(name, node):
    """Its mean cycles, as the trace has them."""
    trace = read_trace(folder(name) / "trace.etdp")
    ends = [
        end for code, end in zip(trace.profile.name, trace.profile.end, strict=True) if bare(trace.text(code)) == node
    ]
    return sum(ends) / len(ends)


@pytest.mark.parametrize("name", NAMES)
def test_every_compute_event_has_its_true_layer(name):
    inspector = Inspector.open(folder(name))
    result = score(inspector, truth(name))
    assert result.right == result.total > 0
    assert set(cycles(inspector).dropna(subset="module")["attribution"]) == {"exact"}
    added = {event["event"] for event in truth(name) if event["module"] is None}
    rows = cycles(inspector)[cycles(inspector)["name"].map(bare).isin(added)]
    assert set(rows["role"]) <= {"layout", "conversion"}
    assert rows["module"].isna().all()


@pytest.mark.torch
@pytest.mark.parametrize("name", NAMES)
def test_the_report_has_the_same_layers(name, tmp_path):
    inspector = Inspector.open(folder(name))
    etscope.visualization.write_report(inspector, tmp_path / "report.html")
    events = data_of((tmp_path / "report.html").read_text())["events"]
    assert set(events["module"]) == set(inspector.table()["module"])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("by", ["event", "module", "op"])
def test_the_cycles_add_up_to_qnns_total(name, by):
    calls = len({event["instruction"] for event in truth(name)})
    total = logged(name, bare("Accelerator (execute) time (cycles)")) * calls
    assert cycles(Inspector.open(folder(name)), by)["self_time"].sum() == pytest.approx(total)


def test_a_fused_layer_has_its_activations_cycles():
    inspector = Inspector.open(folder("qnn-cnn"))
    modules = cycles(inspector, "module").set_index("module")["self_time"]
    assert modules[["body", "body_relu"]].tolist() == [logged("qnn-cnn", "aten_relu_default_1"), 0]
    assert modules["squeeze"] == logged("qnn-cnn", "aten_convolution_default_2")
    rows = by_node(inspector)
    assert rows.loc["aten_convolution_default_1", "fused"] == "relu"
    assert rows.loc["aten_relu_default_1", ["module", "charged_to"]].tolist() == ["body_relu", "body"]


@pytest.mark.parametrize("path", ["", "trace.etdp"])
def test_relus_are_not_an_mlps_work(path):
    shares = cycles(Inspector.open(folder("qnnfp16-mlp") / path), "op").set_index("op")["share"]
    assert shares["linear"] > 0.99
    assert shares["relu"] == 0


def test_nothing_is_moved_where_every_node_logs_its_own():
    rows = by_node(Inspector.open(folder("qnndump-mlp")))
    assert rows.loc["aten_relu_default_1", "self_time"] == logged("qnndump-mlp", "aten_relu_default_1")
    assert rows["fused"].isna().all()


def test_parallel_layers_share_their_cycles_and_say_so():
    inspector = Inspector.open(folder("qnn-block"))
    table = cycles(inspector, "module")
    together = logged("qnn-block", "aten_linear_default")
    times = table.set_index("module").loc[["attn.query", "attn.key", "attn.value"], "self_time"]
    assert times.tolist() == pytest.approx([together * width / 80 for width in (16, 16, 48)], abs=2)
    assert by_node(inspector).loc["aten_linear_default", "shared_with"] == "attn.value, attn.key"
    assert any("Only their sum is measured" in note for note in table.attrs["notes"])


def test_cycles_microseconds_and_counters_stay_apart():
    rows = Inspector.open(folder("qnn-cnn")).table().set_index("name")
    assert rows.loc["QNN (execute) time (us)", ["unit", "role"]].tolist() == ["ms", "total"]
    assert rows.loc["Number of HVX threads used (count)", ["unit", "role", "value"]].tolist() == ["count", "counter", 0]
    head = by_node(Inspector.open(folder("qnn-cnn"))).loc["aten_linear_default"]
    converted = Inspector.open(folder("qnn-cnn"), clock_hz=1e6).table().set_index("name").loc[head["name"]]
    assert (converted["self_time"], converted["unit"]) == (pytest.approx(head["self_time"] / 1000), "ms")


@pytest.mark.parametrize("name", ["qnn-cnn", "qnndump-mlp"])
def test_a_record_without_the_later_graph_gives_inferred_links(name, tmp_path):
    with zipfile.ZipFile(folder(name) / "model.etrecord") as whole, zipfile.ZipFile(tmp_path / "old", "w") as old:
        for member in whole.namelist():
            if not member.startswith("edge_after_transform"):
                old.writestr(member, whole.read(member))
    inspector = Inspector.open(folder(name) / "trace.etdp", etrecord=tmp_path / "old")
    result = score(inspector, truth(name))
    assert result.right == result.total
    assert "exact" not in set(cycles(inspector)["attribution"])


def test_another_models_record_is_refused():
    with pytest.raises(MismatchError, match="puts no convolution there"):
        Inspector.open(folder("qnn-cnn") / "trace.etdp", etrecord=folder("qnnfp16-mlp") / "model.etrecord")
    with pytest.raises(MismatchError, match="QNN ran none"):
        Inspector.open(folder("qnnfp16-mlp") / "trace.etdp", etrecord=folder("qnn-cnn") / "model.etrecord")


def test_a_record_with_other_layers_of_the_same_kind_is_doubted(tmp_path):
    with (
        zipfile.ZipFile(folder("qnnfp16-mlp") / "model.etrecord") as own,
        zipfile.ZipFile(tmp_path / "new", "w") as new,
    ):
        for member in own.namelist():
            new.writestr(member, own.read(member).replace(b"aten_linear_default_5", b"aten_linear_default_6"))
    table = cycles(Inspector.open(folder("qnnfp16-mlp") / "trace.etdp", etrecord=tmp_path / "new"))
    assert set(table["attribution"]) == {"inferred", "none"}
    assert any("Check that both are from one export" in note for note in table.attrs["notes"])
