"""The commands that print tables, in every format."""

import io
import json
import shutil
import subprocess
import sys
import zipfile

import pandas as pd
import pytest

from etscope import Inspector

pytestmark = pytest.mark.torch


def test_the_first_screen(cli, real):
    text = cli("inspect", real("conv_xnnpack").folder).out
    assert all(part in text for part in ("forward: ", "p90", "load ", "% delegated (XnnpackBackend)", "models.py:"))
    assert len(text.splitlines()) <= 24


@pytest.mark.parametrize("by", ["event", "op", "module", "source", "backend", "method", "run"])
def test_every_format_has_the_same_numbers(cli, real, tmp_path, by):
    folder, column = real("two_methods").folder, "total_time" if by in ("method", "run") else "self_time"
    expected = pytest.approx(Inspector.open(folder).table(by)[column].tolist())
    assert [row[column] for row in cli("inspect", folder, "--by", by, "--format", "json").json["rows"]] == expected
    for name, separator in (("csv", ","), ("tsv", "\t")):
        assert (
            pd.read_csv(io.StringIO(cli("inspect", folder, "--by", by, "--format", name).out), sep=separator)[
                column
            ].tolist()
            == expected
        )
    cli("inspect", folder, "--by", by, "-o", tmp_path / "table.parquet")
    assert pd.read_parquet(tmp_path / "table.parquet")[column].tolist() == expected
    for name in ("markdown", "table"):
        assert column in cli("inspect", folder, "--by", by, "--format", name).out.splitlines()[0]


def test_text_from_a_file_stays_text(cli, real, tmp_path):
    hostile = "=cmd|<script>[x](http://a)\x1b[2J"
    shutil.copy(real("chain").folder / "trace.etdp", tmp_path)
    with (
        zipfile.ZipFile(real("chain").folder / "model.etrecord") as old,
        zipfile.ZipFile(tmp_path / "record", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b",steps.3,", f",{json.dumps(hostile)[1:-1]},".encode()))
    shown = {
        name: cli("inspect", tmp_path, "--by", "module", "--format", name)
        for name in ("table", "csv", "markdown", "json")
    }
    assert hostile in [row["module"] for row in shown["json"].json["rows"]]
    assert not any("\x1b" in outcome.out for outcome in shown.values())
    assert ",'=cmd" in shown["csv"].out
    assert r"=cmd\|&lt;script&gt;\[x\](http&#58;//a)" in shown["markdown"].out


@pytest.mark.parametrize("file", ["trace.etdp", "model.pte", "model.etrecord"])
def test_info_accounts_for_every_byte(cli, real, file):
    path = real("conv_xnnpack").folder / file
    rows = cli("info", path, "--format", "json").json["rows"]
    sizes = [row["bytes"] for row in rows if row["section"] == "size"]
    assert sum(sizes) == path.stat().st_size and min(sizes) > 0 and len(sizes) > 2
    text = cli("info", path).out
    assert "mean" in text and (
        file == "trace.etdp" or "(float32[1,3,16,16]) -> (float32[1,7])" in text and "XnnpackBackend" in text
    )


def test_bad_input_is_one_line_and_status_2(cli, real):
    outcome = cli("inspect", real("conv").folder, "--etrecord", real("conv").folder / "model.pte", status=2)
    assert outcome.out == "" and outcome.err.count("\n") == 1
    assert "model.pte: this is a program (.pte), not an ETRecord" in outcome.err and "--pte" in outcome.err


def test_help_loads_no_heavy_library():
    script = "import sys, etscope.cli.main as m\ntry: m.main(['--help'])\nfinally: print(*sys.modules, file=sys.stderr)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr.split()
    assert {"numpy", "pandas", "torch"}.isdisjoint(loaded) and "typer" in loaded
