"""examples/compare_in_ci.sh, with captures of chosen times in place of the runs that it asks for."""

import os
import subprocess
import sys

import typer.main

from etscope.cli.main import app
from tests.retiming import slowing
from tests.stored import ROOT

SCRIPT = ROOT / "examples/compare_in_ci.sh"
# `run PROGRAM ... -o FOLDER` is logged, and copies the capture that lies in PROGRAM. Other commands are the real ones.
STAND_IN = """#!/bin/sh
[ "$1" = run ] || exec "$PYTHON" -m etscope "$@"
echo "$@" >> runs.log
for folder; do :; done
mkdir -p "$folder" && cp "$2"/* "$folder"
"""


def test_the_recipe_takes_turns_and_reports_the_slow_layer(side, tmp_path):
    side().rename(tmp_path / "base")
    side(slower=slowing("DWConv", 2)).rename(tmp_path / "new")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/etscope").write_text(STAND_IN)
    (tmp_path / "bin/etscope").chmod(0o755)
    path = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"ROUNDS": "2", "PATH": path, "PYTHON": sys.executable}

    done = subprocess.run(["sh", SCRIPT, "base", "new"], cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert done.returncode == 1, done.stderr
    report = (tmp_path / "etscope.md").read_text()
    assert "| smooth | convolution |" in report
    assert "over 2 and 2 processes" in report
    real_run = typer.main.get_command(app).commands["run"]
    logged = (tmp_path / "runs.log").read_text().splitlines()
    runs = [real_run.make_context("run", line.split()[1:]).params for line in logged]
    assert [run["program"] for run in runs] == ["base", "new", "base", "new"]
    assert {run["runtime"] for run in runs} == {"executorch"}


def test_the_manual_shows_the_script():
    _, commands = SCRIPT.read_text().split("set -eu\n")
    assert commands in (ROOT / "docs/regression.md").read_text()
