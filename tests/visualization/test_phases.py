import json

import pytest
from matplotlib.figure import Figure

import etscope
from etscope import visualization
from tests.generations import generation


@pytest.fixture(scope="module")
def stalls(tmp_path_factory):
    return generation("stalls", tmp_path_factory.mktemp("stalls"))


def test_plots_draw_one_phase_or_tell_them_apart(stalls):
    inspector = etscope.Inspector.open(stalls)
    layers = visualization.plot_layers(inspector.table(), Figure().subplots())
    assert "forward (decode)" in layers.get_title("left") or "forward (prefill)" in layers.get_title("left")
    assert max(bar.get_width() for bar in layers.patches) == inspector.table()["typical_time"].max()
    latency = visualization.plot_latency(inspector.table("run"), Figure().subplots())
    points = {line.get_label(): len(line.get_xdata()) for line in latency.lines}
    assert (points["forward (prefill)"], points["forward (decode)"]) == (1, 20)


def test_viewers_get_each_phase(stalls, tmp_path, cli):
    cli("convert", stalls, "--to", "model-explorer", "-o", tmp_path / "graph.json")
    assert {"forward (prefill)", "forward (decode)"} <= set(json.loads((tmp_path / "graph.node_data.json").read_text()))
    cli("convert", stalls, "--to", "perfetto", "--phase", "decode", "--select", ":3", "-o", tmp_path / "runs.json")
    events = [
        each["args"] for each in json.loads((tmp_path / "runs.json").read_text())["traceEvents"] if "args" in each
    ]
    assert {(each["run"], each["phase"]) for each in events if "run" in each} == {(1, "decode"), (2, "decode")}
