import json
import shutil
import subprocess

import pytest

from etscope import Inspector, UsageError
from etscope.visualization import convert
from tests.stored import stored

FOLDER = stored("conv_xnnpack")


@pytest.mark.parametrize("with_record", [True, False])
def test_model_explorer_and_graphviz_get_the_whole_graph(cli, tmp_path, with_record):
    capture = [FOLDER] if with_record else [FOLDER / "trace.etdp", "--pte", FOLDER / "model.pte"]
    cli("convert", *capture, "--to", "model-explorer", "-o", tmp_path / "graph.json")
    (graph,) = json.loads((tmp_path / "graph.json").read_text())["graphs"]
    ids = {node["id"] for node in graph["nodes"]}
    edges = [edge for node in graph["nodes"] for edge in node["incomingEdges"]]
    assert len(edges) >= len(ids) - 1
    assert {edge["sourceNodeId"] for edge in edges} < ids
    assert ("stages/1/spread" in {node["namespace"] for node in graph["nodes"]}) == with_record
    times = json.loads((tmp_path / "graph.node_data.json").read_text())["forward"]["results"]
    assert set() < times.keys() <= ids

    cli("convert", *capture, "--to", "dot", "-o", tmp_path / "graph.dot")
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    laid_out = subprocess.run(["dot", "-Tplain", tmp_path / "graph.dot"], capture_output=True, text=True, check=True)
    assert laid_out.stdout.count("\nnode ") == len(ids)
    assert laid_out.stdout.count("\nedge ") == len(edges)


@pytest.mark.parametrize("viewer", ["perfetto", "model-explorer", "dot"])
def test_standard_output_gets_the_file(cli, monkeypatch, tmp_path, viewer):
    monkeypatch.chdir(tmp_path)
    piped = cli("convert", FOLDER, "--to", viewer, "-o", "-")
    assert list(tmp_path.iterdir()) == []
    assert ("second file" in piped.err) == (viewer == "model-explorer")
    cli("convert", FOLDER, "--to", viewer, "-o", "file")
    assert piped.out == (tmp_path / "file").read_text()


@pytest.mark.parametrize("viewer, name", [("perfetto", "a.png"), ("model-explorer", "a.dot"), ("dot", "a.svg")])
def test_another_format_is_refused_before_the_capture_is_read(cli, tmp_path, viewer, name):
    refused = cli("convert", tmp_path / "missing", "--to", viewer, "-o", tmp_path / name, status=2)
    assert "cannot be written as" in refused.err
    with pytest.raises(UsageError, match="cannot be written as"):
        convert(Inspector.open(FOLDER), viewer, tmp_path / name)


def test_the_second_file_does_not_replace_an_input(cli, tmp_path):
    tensors = shutil.copy(FOLDER / "model.pte", tmp_path / "graph.node_data.json")
    flags = ["--pte", tensors, "--to", "model-explorer", "-o", tmp_path / "graph.json"]
    assert "graph.node_data.json: this is an input" in cli("convert", FOLDER, *flags, status=2).err
    assert list(tmp_path.iterdir()) == [tensors]
    assert tensors.read_bytes() == (FOLDER / "model.pte").read_bytes()


def test_a_graph_has_no_use_for_runs(cli, tmp_path):
    assert "--run has no effect on dot" in cli("convert", FOLDER, "--to", "dot", "--run", "1", "-o", "-").err
    (note,) = convert(Inspector.open(FOLDER), "dot", tmp_path / "graph.dot", runs=[1])
    assert note.startswith("`runs=` has no effect")
