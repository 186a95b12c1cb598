"""Plots, files for other viewers, and notebook displays."""

import json
import shutil
import subprocess

import nbformat
import pytest
from matplotlib.figure import Figure
from nbclient import NotebookClient

import etscope
from etscope import Inspector, visualization
from tests import models
from tests.stored import ROOT

pytestmark = pytest.mark.torch

EXAMPLES = ROOT / "examples"
SIGNATURES = {"png": b"\x89PNG", "svg": b"<?xml", "pdf": b"%PDF"}
KINDS = "layers icicle timeline latency distribution roofline memory errors values diff".split()


@pytest.mark.parametrize("kind, suffix", [*((kind, "png") for kind in KINDS), ("layers", "svg"), ("icicle", "pdf")])
def test_every_plot_is_saved(cli, real, tmp_path, kind, suffix):
    folder, path = real("encoder").folder, tmp_path / f"plot.{suffix}"
    cli("plot", folder, "--kind", kind, "-o", path, *(["--baseline", folder] if kind == "diff" else []))
    assert path.read_bytes().startswith(SIGNATURES[suffix])


def test_a_plot_draws_its_table_on_the_given_axes_with_names_as_text():
    model, inputs = models.chain(8, 8, 8)
    table = etscope.profile(model, inputs, runs=2).table("module").replace({"steps.0": r"$\nope{$"})
    ax = Figure().subplots()
    assert visualization.plot_layers(table, ax, top=9) is ax and "(ms)" in ax.get_xlabel()
    assert [bar.get_width() for bar in ax.patches] == [time for time in table["self_time"] if time > 0]
    ax.figure.draw_without_rendering()
    with pytest.raises(etscope.UsageError, match="Inspector.memory"):
        visualization.plot_memory(table, ax)


@pytest.mark.parametrize("name", ["encoder_xnnpack", "loop", "two_methods"])
def test_the_perfetto_trace_nests(cli, real, tmp_path, name):
    cli("convert", real(name).folder, "--to", "perfetto", "-o", tmp_path / "trace.json")
    events = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    ends = {}
    for event in events:
        stack, end = ends.setdefault(event["tid"], []), round(event["ts"] + event["dur"], 3)
        while stack and stack[-1] <= event["ts"]:
            stack.pop()
        assert not stack or end <= stack[-1]
        stack.append(end)
    totals = Inspector.open(real(name).folder).table("run", unit="us")["total_time"].tolist()
    assert [event["dur"] for event in events if event["name"] == "Method::execute"] == pytest.approx(totals, abs=0.002)
    assert any("models.py:" in event.get("args", {}).get("source", "") for event in events)
    assert name == "loop" or any(event["cat"] == "module" for event in events)


@pytest.mark.parametrize("with_record", [True, False])
def test_model_explorer_and_graphviz_get_the_whole_graph(cli, real, tmp_path, with_record):
    folder = real("conv_xnnpack").folder
    capture = [folder] if with_record else [folder / "trace.etdp", "--pte", folder / "model.pte"]
    cli("convert", *capture, "--to", "model-explorer", "-o", tmp_path / "graph.json")
    (graph,) = json.loads((tmp_path / "graph.json").read_text())["graphs"]
    ids, edges = (
        {node["id"] for node in graph["nodes"]},
        [edge for node in graph["nodes"] for edge in node["incomingEdges"]],
    )
    assert len(edges) >= len(ids) - 1 and {edge["sourceNodeId"] for edge in edges} < ids
    assert ("stages/1/spread" in {node["namespace"] for node in graph["nodes"]}) == with_record
    assert set() < json.loads((tmp_path / "graph.node_data.json").read_text())["forward"]["results"].keys() <= ids
    cli("convert", *capture, "--to", "dot", "-o", tmp_path / "graph.dot")
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    drawn = subprocess.run(
        ["dot", "-Tplain", tmp_path / "graph.dot"], capture_output=True, text=True, check=True
    ).stdout
    assert (drawn.count("\nnode "), drawn.count("\nedge ")) == (len(ids), len(edges))


@pytest.mark.parametrize(
    "name, shown",
    [("triage", "% delegated"), ("numerics", "cases give the expected outputs"), ("regression", "Verdict: regression")],
)
def test_the_notebooks_run(tmp_path, name, shown):
    notebook = NotebookClient(
        nbformat.read(EXAMPLES / f"{name}.ipynb", 4), timeout=300, resources={"metadata": {"path": tmp_path}}
    ).execute()
    outputs = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any(shown in output.get("text/html", "") for output in outputs) and any(
        "image/png" in output for output in outputs
    )
