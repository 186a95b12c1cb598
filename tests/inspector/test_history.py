"""`history` on real traces with chosen times."""

import json
import subprocess

import numpy as np
import pytest

import etscope
from etscope.capture.origin import revision_of
from etscope.inspector.history.steps import exact_steps, noisy_steps
from tests.retiming import retimed, slowing, unchanged
from tests.stored import stored

COMMITS = 16


def baseline(tmp_path, number, slower=unchanged, **changes):
    """Their paths are in another order than their dates."""
    capture = retimed(stored("conv_xnnpack"), tmp_path / f"capture{number}", runs=10, slower=slower, seed=number)
    path = tmp_path / "history" / f"month{number % 3}" / f"{number * 7 % COMMITS}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    etscope.save_baseline(capture, path, commit=f"c{number}", date=f"2026-01-{number + 1:02}")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """All is 15% slower from c4, a layer doubles at c11, and the file grows at c13. c7 was disturbed."""
    tmp_path = tmp_path_factory.mktemp("history")
    for number in range(COMMITS):
        whole = (1.15 if number >= 4 else 1) * (3 if number == 7 else 1)
        layer = slowing("DWConv", 2 if number >= 11 else 1)
        grown = {"program_size": 10**6} if number >= 13 else {}
        baseline(tmp_path, number, lambda *event, whole=whole, layer=layer: whole * layer(*event), **grown)
    return tmp_path / "history"


def test_steps_have_their_commits_and_layers(folder):
    table = etscope.history(folder)
    assert table[table["measure"] == "time"]["commit"].tolist() == [f"c{number}" for number in range(COMMITS)]
    steps = {(step["commit"], step["measure"], step["module"]): step for step in table.attrs["steps"]}
    assert set(steps) - {("c11", "time", None)} == {
        ("c4", "time", None),
        ("c11", "time", "smooth"),
        ("c13", "size", None),
    }
    assert steps["c4", "time", None]["ratio"] == pytest.approx(1.15, abs=0.03)
    assert steps["c11", "time", "smooth"]["ratio"] == pytest.approx(2, abs=0.35)


@pytest.mark.parametrize("change", [{"cpu": "another"}, {"threads": 4}, {"input_shapes": {"forward": "8x3"}}])
def test_another_machine_or_input_is_no_step(tmp_path, change):
    for number in range(8):
        baseline(tmp_path, number, lambda *_, n=number: 3 if n >= 4 else 1, **(change if number >= 4 else {}))
    assert etscope.history(tmp_path / "history").attrs["steps"] == []


def test_the_command_draws_and_writes_for_trackers(folder, cli, tmp_path):
    files = {
        flag: tmp_path / name
        for flag, name in [("--plot", "a.svg"), ("--bencher", "b.json"), ("--github-benchmark", "g.json")]
    }
    done = cli("history", folder, "--layers", *(word for pair in files.items() for word in pair))
    assert "smooth" in done.out and "c13" in files["--plot"].read_text()
    sizes = [each["value"] for each in json.loads(files["--github-benchmark"].read_text()) if each["unit"] == "bytes"]
    assert 10**6 in sizes
    assert {"size-bytes": {"value": 10**6}} in json.loads(files["--bencher"].read_text()).values()


def test_load_many_reads_baselines_by_folder_or_pattern(folder):
    table = etscope.load_many(folder, by="module", unit="us")
    assert table["commit"].nunique() == COMMITS and set(table["unit"]) == {"us"}
    capture = etscope.load_many([folder.parent / "capture0"], by="module", unit="us", warmup=1)
    ours, theirs = (each[each["module"] == "smooth"].iloc[0] for each in (table[table["commit"] == "c0"], capture))
    assert ours["self_time"] == pytest.approx(theirs["self_time"], rel=0.05)
    assert (ours["program_size"], ours["planned_memory"]) == (theirs["program_size"], theirs["planned_memory"])
    assert etscope.load_many(folder / "*1" / "*.json")["commit"].nunique() == 5


def test_steps_in_noise_with_outliers():
    chance = np.random.default_rng(0)
    for _ in range(30):
        noise = np.exp(0.01 * chance.standard_t(3, 100))
        place = int(chance.integers(3, 97))
        assert noisy_steps(noise, 0.05) == []
        assert [step.index for step in noisy_steps(noise * np.where(np.arange(100) >= place, 1.15, 1), 0.05)] == [place]
    assert [step.index for step in exact_steps(np.array([100, 101, 200, 101]), 0.05)] == [2, 3]


def test_commits_of_one_second_come_from_git_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2026-02-03T04:05:06+01:00")
    assert revision_of().commit == ""
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    (tmp_path / "history").mkdir()
    commits = []
    for name in "cab":
        subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", name], check=True)
        commits.append(subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip())
        etscope.save_baseline(stored("conv_xnnpack"), f"history/{name}.json")
    table = etscope.history("history")
    assert list(dict.fromkeys(table["commit"])) == commits and set(table["date"]) == {"2026-02-03T04:05:06+01:00"}
    with pytest.raises(etscope.UsageError):
        revision_of(date="yesterday")
