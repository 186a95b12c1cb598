import io
import json
import re
import shutil
import zipfile

import pandas as pd
import pytest

from etscope import Inspector
from etscope.cli.main import COMMANDS
from tests.stored import stored

CHAIN = stored("chain")
EXTERNAL = stored("external")


def test_the_first_screen(cli):
    text = cli("inspect", stored("conv_xnnpack")).out
    for part in ("forward: ", "p90", "load ", "% delegated (XnnpackBackend)", "models.py:"):
        assert part in text
    assert len(text.splitlines()) <= 24


@pytest.mark.parametrize("by", ["event", "op", "module", "source", "backend", "method", "run"])
def test_every_format_has_the_same_numbers(cli, tmp_path, by):
    folder = stored("two_methods")
    column = "total_time" if by in ("method", "run") else "self_time"
    expected = pytest.approx(Inspector.open(folder).table(by)[column].tolist())

    def shown(*flags):
        return cli("inspect", folder, "--by", by, *flags)

    assert [row[column] for row in shown("--format", "json").json["rows"]] == expected
    for name, separator in (("csv", ","), ("tsv", "\t")):
        table = pd.read_csv(io.StringIO(shown("--format", name).out), sep=separator)
        assert table[column].tolist() == expected
    shown("-o", tmp_path / "table.parquet")
    assert pd.read_parquet(tmp_path / "table.parquet")[column].tolist() == expected
    for name in ("markdown", "table"):
        assert column in shown("--format", name).out.splitlines()[0]


def test_text_from_a_file_stays_text(cli, tmp_path):
    hostile = "=cmd|<script>[x](http://a)\x1b[2J"
    as_in_json = json.dumps(hostile)[1:-1]
    shutil.copy(CHAIN / "trace.etdp", tmp_path)
    with zipfile.ZipFile(CHAIN / "model.etrecord") as old, zipfile.ZipFile(tmp_path / "record", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b",steps.3,", f",{as_in_json},".encode()))
    formats = ("table", "csv", "markdown", "json")
    shown = {name: cli("inspect", tmp_path, "--by", "module", "--format", name) for name in formats}
    assert hostile in [row["module"] for row in shown["json"].json["rows"]]
    assert not any("\x1b" in outcome.out for outcome in shown.values())
    assert ",'=cmd" in shown["csv"].out
    assert r"=cmd\|&lt;script&gt;\[x\](http&#58;//a)" in shown["markdown"].out


def test_bad_input_is_one_line_and_status_2(cli):
    outcome = cli("inspect", stored("conv"), "--etrecord", stored("conv") / "model.pte", status=2)
    assert outcome.out == ""
    assert outcome.err.count("\n") == 1
    assert "model.pte: this is a program (.pte), not an ETRecord" in outcome.err
    assert "--pte" in outcome.err


@pytest.mark.parametrize("flag", ["--etrecord", "--pte", "--run-methods"])
def test_notes_name_the_flag_that_would_help(cli, flag):
    assert flag in cli("inspect", CHAIN / "trace.etdp").out


@pytest.mark.parametrize("view", [[], ["--by", "op"], ["--format", "csv"], ["--format", "json"]], ids=str)
def test_a_rate_for_a_clock_with_no_cycles_is_noted_once(cli, view):
    outcome = cli("inspect", CHAIN, "--clock-hz", "400e6", *view)
    assert (outcome.out + outcome.err).count("--clock-hz has no effect") == 1


@pytest.mark.parametrize(
    "command, flag", [("inspect", "--debug-buffer"), ("memory", "--ticks"), ("numerics", "--clock-hz")]
)
def test_a_command_lacks_the_flags_that_it_would_not_read(cli, command, flag):
    assert flag not in cli(command, "--help").out and flag in cli("report", "--help").out


def test_the_help_has_every_command_once_and_whole(cli):
    shown = cli("--help").out
    assert (
        sorted(re.findall(r"^  ([a-z]+)  ", shown, re.MULTILINE)) == sorted(COMMANDS)
        and "...\n" not in shown.partition("Options")[2]
    )


def test_flags_that_do_something_are_not_noted(cli):
    outcome = cli("inspect", CHAIN, "--ticks", "cycles", "--clock-hz", "400e6", "--unit", "us")
    assert "no effect" not in outcome.out + outcome.err
