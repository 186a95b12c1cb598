"""The manual's examples run, and its API page is true."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import etscope
from etscope.bundled_program import MethodTestCase, MethodTestSuite, build, verify
from etscope.cli.main import COMMANDS
from etscope.demo.model import make
from tests import oracle, pretrained
from tests.machines import needs_qemu
from tests.stored import ROOT

pytestmark = pytest.mark.torch

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
API = (ROOT / "docs/api.md").read_text()
API_ROWS = dict(re.findall(r"^\| `([^`]+)` \| `([^`]+)` \|$", API.partition("| Table | `attrs`")[0], re.MULTILINE))


def blocks(page):
    return re.findall(r"^```(python|sh|toml)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    """The folders that the pages speak of."""
    folder, (model, inputs) = tmp_path_factory.mktemp("docs"), make()
    oracle.capture(folder / "capture", model, inputs, xnnpack=True, runs=12, debug_bytes=1 << 25)
    oracle.capture(folder / "int8", oracle.quantize(model, inputs), inputs, xnnpack=True)
    shutil.copytree(ROOT / "examples", folder / "examples")
    for name in ("base", "new"):
        shutil.copytree(ROOT / "etscope/demo/capture", folder / name)
    return folder


@needs_qemu
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.stem)
def test_the_examples_run(cli, captures, tmp_path, monkeypatch, page):
    monkeypatch.chdir(shutil.copytree(captures, tmp_path / "work"))
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    if page.stem == "walk-through":
        pretrained.minilm(8)  # It skips the test if the model cannot be downloaded.
    names = {}
    for language, text in blocks(page):
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
        elif language == "toml":
            Path("pyproject.toml").write_text(text)
        elif "$" not in text:
            for command in re.findall(r"^etscope .*", text, re.MULTILINE):
                cli(*shlex.split(command, comments=True)[1:], status=int(command.endswith("# Exits 1.")))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_api_page_lists_every_public_name_and_command():
    packages = [etscope, etscope.export, etscope.runtime, etscope.bundled_program, etscope.visualization]
    public = [name for package in packages for name in package.__all__] + COMMANDS
    public += [name for name in vars(etscope.Inspector) if not name.startswith("_")]
    assert [name for name in public if not re.search(rf"[`.]{name}[`.(]", API)] == []


def test_the_api_page_has_the_real_arguments():
    assert runpy.run_path(str(ROOT / "scripts/update-api-page"))["updated"]() == API, "Run scripts/update-api-page."


def test_the_api_page_has_the_real_columns(captures, tmp_path):
    inspector, (model, inputs) = etscope.Inspector.open(captures / "capture"), make()
    suite = MethodTestSuite("forward", [MethodTestCase(inputs)])
    names = {name: getattr(inspector, name) for name in dir(inspector) if not name.startswith("_")} | {
        "check": lambda: inspector.check({"max_ms": 1}),
        "quantization_error": etscope.Inspector.open(captures / "int8").quantization_error,
        "bisect": lambda: etscope.bisect(captures / "capture"),
        "bench": lambda: etscope.bench(captures / "capture", processes=1, runs=1),
        "tune": lambda: etscope.tune(model, inputs, min_snr_db=200),
        "fix": lambda: etscope.fix(model, inputs, time_limit=0.01),
        "history": lambda: etscope.history(captures / "base"),
        "Diff": etscope.diff(inspector, inspector),
        "Verification": verify(build(captures / "capture/model.pte", [suite], tmp_path / "a.bpte", model=model)),
    }
    tables = {name: listed for name, listed in API_ROWS.items() if "(" in name or name.startswith(("Diff.", "Verif"))}
    assert {name: ", ".join(eval(name, names).columns) for name in tables} == tables and len(tables) > 20


def test_the_demo_goes_the_whole_way(cli, tmp_path):
    shown = cli("demo", "-o", tmp_path).out
    assert "% delegated (XnnpackBackend)" in shown and "match: " in shown
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"capture", "report.html", "report-here.html"}
    sample = re.search(r"```text\n\$ etscope (.*?)\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    assert cli(*[ROOT / word if "/" in word else word for word in sample[1].split()]).out == sample[2]


def test_the_language_model_example(tmp_path):
    command = [sys.executable, ROOT / "examples/llm_decode.py", "--tiny"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    expected = r"for a 4-token prompt.*Tokens per second.*Growth: .* 200 positions.*\nattention .*%.*\nMLP .*%"
    assert re.search(expected, done.stdout, re.S)
