"""diff, baselines, budgets, many captures and the pytest plugin."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from xml.etree import ElementTree

import duckdb
import pytest

import etscope
from etscope import FormatError, Inspector, MismatchError, UsageError
from tests import models, oracle
from tests.constructed import retimed
from tests.stored import ROOT

pytestmark = pytest.mark.torch

pytest_plugins = ["pytester"]


def slowing(kernel, factor):
    return lambda name, *_: factor if kernel in name else 1


@pytest.fixture
def side(real, tmp_path):
    count = iter(range(1000))
    return lambda name="conv_xnnpack", folder=None, **options: retimed(
        real(name), tmp_path / (folder or "") / str(seed := next(count)), seed=seed, **options
    )


@pytest.mark.parametrize(
    "speed, verdict, status",
    [
        (1, "unchanged", 0),
        (1.2, "inconclusive", 0),
        (0.85, "inconclusive", 0),
        (2, "regression", 1),
        (0.5, "improvement", 0),
    ],
)
def test_a_uniform_shift_with_one_process_a_side(cli, side, speed, verdict, status):
    base, new = side(), side(speed=speed)
    result = cli("diff", base, new, "--format", "json", status=status).json
    assert result["verdict"] == verdict and any("more captures" in note for note in result["notes"]) == (
        verdict == "inconclusive"
    )
    cli("diff", base, new, "--strict", status=int(verdict in ("regression", "inconclusive")))


@pytest.mark.parametrize("speed", [0.8, 1, 1.25])
def test_one_slow_layer_is_found_through_the_machines_drift(cli, side, speed):
    base, new = side(), side(speed=speed, slower=slowing("F32) IGEMM #3", 1.5))
    rows = etscope.diff(base, new).rows
    first = rows.iloc[0]
    assert rows["verdict"].tolist().count("regression") == 1 and (first["module"], first["verdict"]) == (
        "stages.1.spread",
        "regression",
    )
    assert first["ratio_low"] < 1.5 * speed < first["ratio_high"] and first["adjusted_ratio"] == pytest.approx(
        1.5, rel=0.03
    )
    assert "| stages.1.spread | convolution |" in cli("diff", base, new, "--format", "markdown", status=1).out
    report = ElementTree.fromstring(cli("diff", base, new, "--format", "junit", status=1).out)
    assert sum(case.find("failure") is not None for case in report.iter("testcase")) == 2


def test_several_processes_settle_a_small_shift(side, tmp_path):
    for luck in (0.98, 1, 1.01, 1.03):
        for folder, speed in (("base", 1), ("same", 1.01), ("slower", 1.15)):
            side(folder=folder, speed=speed * luck)
    assert [etscope.diff(tmp_path / "base", tmp_path / each).verdict for each in ("same", "slower")] == [
        "unchanged",
        "regression",
    ]
    assert etscope.diff(tmp_path / "base", tmp_path / "same").methods["base_processes"].item() == 4


def test_speeding_most_layers_up_blames_none_of_the_rest(side):
    result = etscope.diff(side(), side(slower=lambda name, *_: 1 if "Fully" in name else 0.78))
    assert "regression" not in [result.verdict, *result.rows["verdict"]]


def test_a_busy_spell_is_no_regression_but_a_lasting_one_in_some_runs_is(side):
    def during_most_runs(factor, kernel=""):
        return side(slower=lambda name, _, run: factor if kernel in name and run % 3 else 1)

    busy = etscope.diff(side(), during_most_runs(1.6))
    assert busy.verdict == "inconclusive" and busy.methods["quiet_ratio"].item() == pytest.approx(1, abs=0.03)
    assert etscope.diff(side(), during_most_runs(3)).verdict == "regression"
    layer = etscope.diff(side(), during_most_runs(3, "DWConv"))
    assert (layer.verdict, layer.rows["module"][0], layer.rows["verdict"][0]) == ("regression", "smooth", "regression")


def test_layers_are_set_against_those_that_run_the_same_kernel(side, tmp_path):
    def encoder(gemms, folder=None, speed=1, one=1):
        chosen = []

        def slower(name, instruction, _):
            if "Fully" not in name:
                return 1
            chosen.append((name, instruction))
            return gemms * (one if chosen[0] == chosen[-1] else 1)

        return side("encoder_xnnpack", folder, speed=speed, slower=slower)

    assert etscope.diff(encoder(1), encoder(1.25)).verdict == "inconclusive"
    assert etscope.diff(encoder(1), encoder(1.25, one=1.4)).rows["verdict"].tolist().count("regression") == 1
    for luck in (0.8, 0.9, 1, 1.1, 1.2):
        encoder(1, "base", luck), encoder(1.25, "new", luck)
    result = etscope.diff(tmp_path / "base", tmp_path / "new")
    assert result.verdict == "regression" and set(result.rows.query("verdict == 'regression'")["op"]) == {"linear"}


def test_too_few_runs_and_warmup(side):
    assert etscope.diff(side(runs=3), side(runs=3)).verdict == "inconclusive"
    doubled = etscope.diff(side(runs=3), side(runs=3, speed=2))
    assert doubled.verdict == doubled.rows["verdict"][0] == "regression"
    assert etscope.diff(side(), side(slower=lambda _, __, run: 50 if run < 2 else 1)).methods[
        "ratio"
    ].item() == pytest.approx(1, abs=0.02)


def test_exact_cycle_counts_need_no_repeats(side):
    base, same, slower = (side(runs=1, noise=0, speed=speed) for speed in (1, 1, 1.08))
    assert [etscope.diff(base, new, ticks="cycles").verdict for new in (same, slower)] == ["unchanged", "regression"]


def test_layers_pair_across_exports(side):
    rows = etscope.diff(side(), side("conv")).rows
    moved = rows[rows["change"] == "moved out of the delegate"]
    assert {"entry", "stages.0.squeeze", "classify"} <= set(moved["module"]) and (
        rows["module"] == "classify"
    ).sum() == 1
    assert rows[rows["module"] == "stages.0.norm"][["verdict", "change"]].values.tolist() == [
        ["added", "no longer fused"]
    ]
    quantized = etscope.diff(side(), side("conv_int8")).rows
    assert quantized[quantized["op"] == "convolution"]["ratio"].notna().sum() == 6


def test_an_inserted_layer_is_added_and_a_regression(tmp_path, real):
    for name, depth in (("base", 2), ("new", 3)):
        oracle.capture(tmp_path / f"real_{name}", *models.conv_net(depth=depth), xnnpack=True)
        retimed(type("Capture", (), {"folder": tmp_path / f"real_{name}"}), tmp_path / name, seed=depth)
    result = etscope.diff(tmp_path / "base", tmp_path / "new")
    assert result.verdict == "regression" and result.rows["module"][0].startswith("stages.2.")
    assert set(result.rows[result.rows["verdict"] == "added"]["module"]) == {
        "stages.2",
        "stages.2.squeeze",
        "stages.2.spread",
    }


def test_sides_that_cannot_be_compared(side, real):
    def described(**facts):
        folder = side()
        (folder / "capture.json").write_text(
            json.dumps({"format": "etscope-capture", "version": 1, "runtime": "executorch"} | facts)
        )
        return folder

    with pytest.raises(MismatchError, match="captured tensors"):
        etscope.diff(side(), real("conv_xnnpack").folder)
    with pytest.raises(MismatchError, match="reference runtime"):
        etscope.diff(described(), described(runtime="reference"))
    with pytest.raises(MismatchError, match="cycles"):
        etscope.diff(side(), Inspector.open(side(), ticks="cycles"))
    assert etscope.diff(described(cpu="Big"), described(cpu="Little")).verdict == "inconclusive"
    with pytest.raises(FormatError, match="Upgrade etscope"):
        Inspector.open(described(version=2))


def test_a_baseline_stands_in_for_its_captures(cli, side, tmp_path):
    bases, new = [side(), side()], side(slower=slowing("DWConv", 2))
    cli("baseline", "save", *bases, "-o", tmp_path / "base.json")
    text = (tmp_path / "base.json").read_text()
    assert json.loads(text)["version"] == 1 and len(text) < 6000 and str(ROOT) not in text
    direct = etscope.diff(bases, new).rows
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "base.json").write_text(text, encoding, newline="\r\n")
        saved = etscope.diff(tmp_path / "base.json", new).rows
        assert saved["verdict"].tolist() == direct["verdict"].tolist() and saved["ratio"][0] == pytest.approx(
            direct["ratio"][0], rel=1e-4
        )
    (tmp_path / "base.json").write_text(text.replace('"runs":[', '"runs":[1,'))
    assert "baseline is damaged" in cli("diff", tmp_path / "base.json", new, status=2).err


BUDGETS = """
[project]
name = "app"

[[tool.etscope.budget]]
method = "forward"
percentile = 90
max_ms = 3.2
min_delegated_share = 0.95
no_fallback = ["convolution", "linear", "mean"]
max_planned_memory = "1 MiB"
max_program_size = 1000
min_output_snr_db = 60

[[tool.etscope.budget]]
module = "stages.*.spread"
max_ms = 0.7
"""


@pytest.mark.parametrize("encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_every_kind_of_budget(cli, side, tmp_path, monkeypatch, encoding, newline):
    (tmp_path / "pyproject.toml").write_text(BUDGETS, encoding, newline=newline)
    monkeypatch.chdir(tmp_path)
    folder = side()
    rows = cli("check", folder, "--format", "json", status=1).json["rows"]
    assert [(row["budget"], row["unit"]) for row in rows if not row["passed"]] == [
        ("no_fallback", "mean ops"),
        ("max_program_size", "bytes"),
        ("max_ms", "ms"),
    ]
    assert (
        rows[-1]["actual"] == pytest.approx(0.8, rel=0.03)
        and rows[-3]["actual"] == (folder / "model.pte").stat().st_size
        and len(rows) == 9
    )


@pytest.mark.parametrize(
    "budget, message",
    [
        ({"max_msec": 1}, "Did you mean `max_ms`"),
        ({"module": "stage.0", "max_ms": 1}, "matches nothing.*Did you mean stages.0"),
        ({"method": "decode", "max_ms": 1}, "no method decode"),
        ({"no_fallback": ["convolutoin"]}, "Did you mean convolution"),
        ({"max_ms": "fast"}, "cannot be 'fast'"),
        ({"max_ms": float("nan")}, "cannot be nan"),
        ({"module": "entry"}, "sets no limit"),
        ({"module": "entry", "max_program_size": 5}, "does not apply"),
        ({"max_cycles": 5}, "does not count cycles"),
        ([], "no budgets"),
    ],
)
def test_a_budget_that_checks_nothing_is_an_error(real, budget, message):
    with pytest.raises((FormatError, UsageError), match=message):
        Inspector.open(real("conv_xnnpack").folder).check(budget)


def test_many_captures_make_one_table_that_duckdb_reads(side, tmp_path):
    folders = [side(folder="farm", speed=speed) for speed in (1, 2, 3)]
    (folders[1] / "trace.etdp").write_bytes((folders[1] / "trace.etdp").read_bytes()[:300])
    (folders[2] / "model.etrecord").unlink()
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        table = etscope.load_many(tmp_path / "farm", executor=pool, parquet=tmp_path / "all.parquet")
    assert [each["capture"] for each in table.attrs["errors"]] == [str(folders[1])]
    totals = duckdb.sql(
        f"select sum(self_time), count(module) from '{tmp_path}/all.parquet' group by capture order by capture"
    ).fetchall()
    assert totals[1][0] / totals[0][0] == pytest.approx(3, rel=0.02) and totals[0][1] > 0 == totals[1][1]
    assert etscope.load_many({"v1": folders[0]}, by="method")["capture"].tolist() == ["v1"]


PLUGIN_TEST = """
import os, torch
from etscope.bundled_program import MethodTestCase, MethodTestSuite, build
from etscope.export import lower

def net(width):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(64, width), torch.nn.Linear(width, 4)), (torch.ones(64, 64),)

def test_speed(etscope_profile):
    etscope_profile(*net(int(os.environ["WIDTH"])), runtime="reference").assert_no_regression("speed.json")

def test_budget(etscope_profile):
    etscope_profile(*net(8), runtime="reference").assert_within({"max_ms": 0})

def test_bundle(etscope_profile, tmp_path):
    model, inputs = net(8)
    suite = MethodTestSuite("forward", [MethodTestCase(inputs)])
    build(lower(model, inputs), [suite], tmp_path / "a.bpte", model=model)
    etscope_profile(model, inputs, runtime="reference").assert_verifies(tmp_path / "a.bpte")
    model[1].bias.data += 1
    etscope_profile(model, inputs, runtime="reference").assert_verifies(tmp_path / "a.bpte")

def test_runtime_must_be_named(etscope_profile):
    etscope_profile(*net(8))
"""


def test_the_pytest_plugin(pytester, monkeypatch):
    pytester.makepyfile(PLUGIN_TEST)
    monkeypatch.setenv("WIDTH", "8")
    pytester.runpytest_subprocess("--etscope-update", "-k", "speed").assert_outcomes(passed=1)
    monkeypatch.setenv("WIDTH", "30000")
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(failed=4)
    result.stdout.fnmatch_lines(
        [
            "Verdict: regression",
            "0 *addmm*regression*",
            "FAILED  max_ms of forward*most in*",
            "failed: 0 of 1 cases*",
            "*argument: 'runtime'*",
        ]
    )


def test_the_plugin_costs_nothing_when_unused(pytester):
    pytester.makepyfile(
        "import sys\ndef test_it():\n"
        " assert 'etscope.pytest_plugin' in sys.modules and not {'numpy', 'torch', 'typer'} & set(sys.modules)"
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_the_ci_recipe(tmp_path):
    for name, width in (("base", 8), ("new", 16000)):
        oracle.export(tmp_path / name, {"forward": models.chain(512, width, 8, batch=256)}, xnnpack=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [shutil.which("sh"), ROOT / "examples/compare_in_ci.sh", "base", "new"],
        cwd=tmp_path,
        env=os.environ | {"ROUNDS": "2", "PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stderr
    assert "| steps.0 | linear |" in (tmp_path / "etscope.md").read_text()
    assert (ROOT / "examples/compare_in_ci.sh").read_text().partition("set -eu\n")[2] in (
        ROOT / "docs/regression.md"
    ).read_text()


def test_a_trace_alone_pairs_with_a_full_capture(side):
    result = etscope.diff(side() / "trace.etdp", side(slower=slowing("DWConv", 2)))
    assert (result.verdict, result.rows["module"][0]) == ("regression", "smooth")
