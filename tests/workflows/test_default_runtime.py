"""With no runtime named, a program runs on the one that ships, if it can; any other's times say so first."""

import json

import pytest
import torch

import etscope
from etscope.bundled_program import MethodTestCase, MethodTestSuite, build
from etscope.support.notes import REFERENCE_TIMES
from etscope.targets import choosing
from tests import models
from tests.stored import RELEASE, stored

pytestmark = pytest.mark.torch


@torch.library.custom_op("default_runtime::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


twice.register_fake(torch.empty_like)


def runtime_of(folder):
    return json.loads((folder / "capture.json").read_text())["runtime"]


@pytest.mark.parametrize(
    "function, options, runtime",
    [
        (torch.tanh, {}, "executorch"),
        (torch.tanh, {"backends": []}, "executorch"),
        (torch.tanh, {"backends": ["fused"]}, "reference"),
        (torch.tanh, {"backends": "lowbit"}, "reference"),
        (twice, {}, "reference"),
    ],
)
def test_profile_and_then_run_and_verify_agree(cli, tmp_path, function, options, runtime):
    model, inputs = models.Function(lambda layer, x: function(layer(x)), torch.nn.Linear(32, 32)), (torch.randn(1, 32),)
    etscope.profile(model.eval(), inputs, runs=1, folder=tmp_path / "first", **options)
    cli("run", tmp_path / "first", "--runs", 1, "-o", tmp_path / "second")
    assert runtime_of(tmp_path / "first") == runtime_of(tmp_path / "second") == runtime
    build(
        tmp_path / "first/model.pte",
        [MethodTestSuite("forward", [MethodTestCase(inputs)])],
        tmp_path / "a.bpte",
        model=model,
    )
    first_line = cli("verify", tmp_path / "a.bpte", "--atol", 1).out.splitlines()[0]
    assert ("reference" in first_line) == (runtime == "reference")


def test_an_op_that_only_etscopes_exporter_takes_runs_on_the_reference(cli, tmp_path):
    etscope.export.lower(models.Function(torch.digamma), (torch.rand(4),)).save(tmp_path / "model")
    cli("run", tmp_path / "model", "--runs", 1, "-o", tmp_path / "capture")
    assert runtime_of(tmp_path / "capture") == "reference"


def test_without_executorch_it_is_the_reference(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(choosing, "can_trace", lambda: False)
    assert cli("run", stored("chain"), "--runs", 1, "-o", tmp_path).out.startswith(REFERENCE_TIMES)


@pytest.mark.parametrize(
    "command",
    [
        ["inspect"],
        ["inspect", "--by", "module"],
        ["inspect", "--format", "markdown"],
        ["triage"],
        ["triage", "--delegation"],
        ["diff", RELEASE / "fused"],
    ],
)
def test_the_first_line_says_whose_times_they_are(cli, command):
    assert cli(command[0], RELEASE / "fused", *command[1:]).out.startswith(REFERENCE_TIMES)


def test_so_do_tables_plots_and_pages(tmp_path):
    inspector = etscope.Inspector.open(RELEASE / "fused")
    for table in (inspector.table(), inspector.timeline(), inspector.roofline(), inspector.graph(), inspector.triage()):
        assert table.attrs["notes"][0] == REFERENCE_TIMES
    assert etscope.visualization.plot_layers(inspector.table()).get_title("left").startswith(REFERENCE_TIMES)
    assert repr(inspector).startswith(REFERENCE_TIMES)
    etscope.visualization.write_report(inspector, tmp_path / "report.html")
    assert "reference runtime" in (tmp_path / "report.html").read_text().partition("<h1>")[0]
