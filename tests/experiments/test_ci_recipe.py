"""The documented workflow, on real exports of a repository with one bad commit of each kind."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import etscope
from tests.stored import ROOT

pytestmark = pytest.mark.torch

EXPORT = """
import torch
from executorch.exir import to_edge

KIND = open("kind").read()


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = torch.nn.Linear(64, 64), torch.nn.Linear(64, 64)
        self.register_buffer("table", torch.ones(300_000 if KIND == "size" else 4))
        if KIND == "nan":
            self.second.bias.data[3] = torch.nan
        if KIND == "scrambled":
            self.second.weight.data = self.second.weight.data.flip(0)

    def forward(self, x):
        y = self.first(x)
        if KIND == "memory":
            y = torch.cat([y] * 8)[: len(x)]
        for _ in range(300 if KIND == "slower" else 0):
            y = -y
        return self.second(y) * self.table[:1]


def export():
    x = torch.randn(8 if KIND == "batch" else 32, 64, generator=torch.Generator().manual_seed(1))
    methods = {"forward": torch.export.export(Net(), (x,))}
    if KIND != "gone":
        methods["embed"] = torch.export.export(Net().first, (x,))
    return to_edge(methods, constant_methods={"build": 2} if KIND == "harmless" else None).to_executorch()


if __name__ == "__main__":
    open("model.pte", "wb").write(export().buffer)
"""
# These keep the real clock out of a verdict. Small slowdowns are in test_compare.py, on a simulated clock.
ROOMY = ["--threshold", "1e6", "--min-share", "1e6", "--max-growth", "load=1e8%", "--threads", "1"]
GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]


def step(name):
    workflow = (ROOT / "examples/github-actions.yml").read_text()
    return textwrap.dedent(re.search(rf"name: {name}\n.*?run: \|\n((?: {{10}}[^\n]*\n)+)", workflow, re.S)[1])


def run_step(name, folder, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "EXPORT": "python export.py", **variables}
    return subprocess.run(["bash", "-e", "-c", step(name)], cwd=folder, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A job's folder after the export step, for a pull request that makes the outputs NaN."""
    folder = tmp_path_factory.mktemp("job")
    for side, kind in (("base", "sound"), ("new", "nan")):
        (folder / side).mkdir()
        (folder / side / "export.py").write_text(EXPORT)
        (folder / side / "kind").write_text(kind)
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", kind]):
            subprocess.run([*GIT, *words], cwd=folder / side, check=True)
    done = run_step("Export", folder)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture
def exported(tmp_path, monkeypatch):
    """The other commits are exported in this process, which spares each the imports."""

    def export(kind):
        monkeypatch.chdir(tmp_path)
        Path("kind").write_text(kind)
        script = {"__name__": "export"}
        exec(EXPORT, script)
        Path("new").mkdir()
        Path("new/model.pte").write_bytes(script["export"]().buffer)
        return tmp_path / "new"

    return export


def test_the_workflow_fails_and_writes_its_summary(job):
    summary = job / "summary.md"
    done = run_step("Compare", job, ACCEPT="", GITHUB_STEP_SUMMARY=str(summary))
    assert done.returncode == 1 and "--accept outputs" in done.stderr
    assert re.match(r"### etscope: regression\n\n- Outputs of forward: regression. Different: NaN", summary.read_text())

    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=job / "new", text=True).strip()
    history = etscope.history(job / "comparison")
    assert set(history["commit"]) == {head} and set(history[history["measure"] == "time"]["unit"]) == {"ratio"}


@pytest.mark.parametrize(
    "kind, failing, flag",
    [
        ("harmless", [], ""),
        ("scrambled", ["outputs"], "outputs"),
        ("gone", ["method"], "outputs"),
        ("size", ["size"], "size"),
        ("memory", ["planned memory"], "memory"),
        ("batch", ["outputs", "outputs"], "inconclusive"),
    ],
)
def test_each_commit_fails_for_its_own_reason(job, exported, cli, kind, failing, flag):
    report = cli("compare", job / "captures/base", exported(kind), *ROOMY, "--format", "junit", status=int(bool(flag)))
    failed = [
        case.get("name")
        for case in ElementTree.fromstring(report.out).iter("testcase")
        if case.find("failure") is not None
    ]
    assert failed == failing
    cli("diff", "comparison/base", "comparison/new", "--accept", flag)


def test_a_commit_with_a_hundred_times_the_ops_fails_on_time(job, exported, cli):
    flags = ["--method", "forward", "--threads", "1", "--accept", "size,memory,load", "--format", "json"]
    result = cli("compare", job / "captures/base", exported("slower"), *flags, status=1).json
    assert [method["verdict"] for method in result["methods"]] == ["regression"]
    assert {row["verdict"] for row in result["rows"] if row["op"] == "neg"} == {"added"}


def test_a_method_that_the_inputs_leave_out_is_run_or_named(job, exported, tmp_path):
    new, base = exported("harmless"), shutil.copytree(job / "captures/base", tmp_path / "base")
    np.savez(tmp_path / "inputs.npz", **{"0/forward/in0": np.ones((32, 64), np.float32)})
    options = {"inputs": tmp_path / "inputs.npz", "threshold": 1e6, "min_share": 1e6, "accept": "load", "threads": 1}
    assert etscope.compare(base, new, **options).methods["method"].tolist() == ["forward", "embed"]
    result = etscope.compare(base / "model.pte", new, **options)
    unrun = result.programs[result.programs["what"] == "method"]
    assert (result.verdict, result.passed, unrun["method"].tolist()) == ("inconclusive", False, ["embed"])
    assert etscope.compare(base / "model.pte", new, method="forward", **options).passed
