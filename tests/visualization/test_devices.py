"""Plots and converters, on real captures with a second clock or with opaque calls."""

import json

import pytest

import etscope
from etscope import Inspector, visualization
from tests.stored import device
from tests.visualization import drawn


@pytest.fixture(scope="module")
def qnn():
    return Inspector.open(device("qnn-block"))


def test_plots_draw_the_cycles_and_say_so(qnn):
    layers = drawn.draw(visualization.plot_layers, qnn.table())
    icicle = drawn.draw(visualization.plot_icicle, qnn.table("module"))
    timeline = drawn.draw(visualization.plot_timeline, qnn.timeline())
    assert all("cycles on the qnn cycles clock" in ax.get_xlabel() for ax in (layers, icicle, timeline))
    assert layers.patches[0].get_width() == qnn.table().query("clock != 'cpu'")["typical_time"].max()
    assert "FLOP/cycle" in drawn.draw(visualization.plot_roofline, qnn.roofline()).get_ylabel()


def test_the_hosts_rows_can_be_drawn_too(qnn):
    table = qnn.table("module")
    ax = drawn.draw(visualization.plot_layers, table[table["clock"] == "cpu"])
    assert drawn.row_names(ax)[:2] == ["(delegate calls)", "squash"]


def test_runs_in_cycles_and_in_time_have_an_axis_each(qnn):
    table = qnn.table("run")
    work, host = drawn.draw(visualization.plot_latency, table).figure.axes
    assert work.lines[0].get_ydata().tolist() == table["work_time"].tolist()
    assert host.lines[0].get_ydata().tolist() == table["total_time"].tolist()
    assert "cycles" in work.get_ylabel() and "ms" in host.get_ylabel()
    assert len(drawn.draw(visualization.plot_distribution, table).figure.axes) == 2


def test_the_plot_of_a_diff_keeps_two_clocks_of_one_unit_apart():
    rows = etscope.diff(device("vulkan-block"), device("vulkan-block")).rows
    ax = drawn.draw(visualization.plot_diff, rows, top=100)
    assert len(drawn.row_names(ax)) == (rows["clock"] == "gpu").sum()


def test_each_opaque_call_is_a_bar_with_its_layers():
    ax = drawn.draw(visualization.plot_layers, Inspector.open(device("openvino-block")).table())
    assert drawn.row_names(ax)[1] == "(delegate @2)\nnorm2, ffn (3 layers), (root)"
    ax = drawn.draw(visualization.plot_layers, Inspector.open(device("openvino-block") / "trace.etdp").table())
    assert drawn.row_names(ax)[:2] == ["(delegate @0)", "(delegate @2)"]


def test_model_explorer_colours_by_one_clock(qnn, tmp_path):
    visualization.convert(qnn, "model-explorer", tmp_path / "graph.json")
    coloured = json.loads((tmp_path / "graph.node_data.json").read_text())["forward"]["results"]
    graph = qnn.graph()
    assert set(coloured) == set(graph[graph["clock"] == "qnn cycles"]["node"])
    assert coloured and (graph["clock"] == "cpu").any()
