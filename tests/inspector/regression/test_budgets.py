import json
import shutil

import pytest

from etscope import FormatError, Inspector, UsageError
from tests.stored import RELEASE_2, stored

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

[[tool.etscope.budget]]
module = "stages.*.spread"
max_ms = 0.7
"""


@pytest.fixture(scope="module")
def inspector():
    return Inspector.open(stored("conv_xnnpack"))


@pytest.mark.parametrize("encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_limits_on_time_delegation_and_size(cli, side, tmp_path, monkeypatch, encoding, newline):
    (tmp_path / "pyproject.toml").write_text(BUDGETS, encoding, newline=newline)
    monkeypatch.chdir(tmp_path)
    folder = side()
    rows = cli("check", folder, "--format", "json", status=1).json["rows"]
    assert len(rows) == 8
    failed = [(row["budget"], row["unit"]) for row in rows if not row["passed"]]
    assert failed == [("no_fallback", "mean ops"), ("max_program_size", "bytes"), ("max_ms", "ms")]
    *_, memory, size, spreads = rows
    assert memory["limit"] == 1024**2
    assert size["actual"] == (folder / "model.pte").stat().st_size
    assert spreads["actual"] == pytest.approx(0.8, rel=0.03)


def test_cycles_stay_cycles_when_their_rate_is_known(side):
    board = Inspector.open(side(noise=0), ticks="cycles", clock_hz=100e6)
    table = board.check({"module": "entry", "max_ms": 5, "max_cycles": 399_999})
    assert table[["actual", "unit", "passed"]].values.tolist() == [[4, "ms", True], [400_000, "cycles", False]]


@pytest.mark.torch
def test_a_limit_on_the_outputs_snr(inspector):
    table = inspector.check([{"min_output_snr_db": 60}, {"min_output_snr_db": 1000}])
    assert table["passed"].tolist() == [True, False]


@pytest.mark.parametrize(
    "budget, message",
    [
        ({"max_msec": 1}, "Did you mean `max_ms`"),
        ({"module": "stage.0", "max_ms": 1}, "matches nothing.*Did you mean stages.0"),
        ({"method": "decode", "max_ms": 1}, "no method 'decode'"),
        ({"no_fallback": ["convolutoin"]}, "Did you mean convolution"),
        ({"max_ms": "fast"}, "cannot be 'fast'"),
        ({"max_ms": float("nan")}, "cannot be nan"),
        ({"max_ms": 1, "warmup": 1.5}, "Give a whole number"),
        ({"module": "entry"}, "sets no limit"),
        ({"module": "entry", "max_program_size": 5}, "does not apply"),
        ({"percentile": 90, "max_program_size": 5}, "does not apply"),
        ({"max_cycles": 5}, "does not count cycles"),
        ([], "no budgets"),
    ],
)
def test_a_budget_that_checks_nothing_is_an_error(inspector, budget, message):
    with pytest.raises((FormatError, UsageError), match=message):
        inspector.check(budget)


def unused(notes):
    return [note for note in notes if "has no effect" in note]


@pytest.mark.parametrize("place", ["budget", "budgets", "etscope.budget", "tool.budget"])
def test_a_misplaced_budget_gets_a_note(inspector, tmp_path, place):
    path = tmp_path / "pyproject.toml"
    path.write_text(f"[[{place}]]\nmax_program_size = 1\n[[tool.etscope.budget]]\nmax_program_size = '1 MB'\n")
    table = inspector.check(path)
    assert table.attrs["verdict"] == "passed"
    (note,) = unused(table.attrs["notes"])
    assert note.startswith(f"{path}: [[{place}]] has no effect")


@pytest.mark.parametrize("neighbour", ["[project]", "[tool.ruff]", "[build-system]", "[tool.etscope]"])
def test_if_it_is_the_only_one_the_error_says_where_to_move_it(inspector, tmp_path, neighbour):
    path = tmp_path / "pyproject.toml"
    path.write_text(f"{neighbour}\n[[budget]]\nmax_ms = 1\n")
    with pytest.raises(FormatError, match=r"Move it to \[\[tool.etscope.budget\]\]"):
        inspector.check(path)


@pytest.mark.parametrize("key, value", [("warmup", 1), ("method", "forward")])
def test_a_key_that_no_limit_reads_gets_a_note(inspector, key, value):
    (note,) = unused(inspector.check({key: value, "max_program_size": 1}).attrs["notes"])
    assert f"`{key}` has no effect" in note
    assert not unused(inspector.check({key: value, "max_program_size": 1, "max_ms": 1}).attrs["notes"])


NO_CYCLES = (
    "--clock-hz has no effect, since nothing here is known to count cycles. "
    "If the trace's clock does, pass --ticks cycles."
)


@pytest.mark.parametrize(
    "limit, flags, notes",
    [
        ("max_ms", ["--clock-hz", "1e9", "--ticks", "cycles"], []),
        ("max_ms", ["--clock-hz", "1e9"], [NO_CYCLES]),
    ],
)
def test_a_flag_that_no_limit_reads_gets_a_note(cli, tmp_path, limit, flags, notes):
    path = tmp_path / "budgets.toml"
    path.write_text(f"[[budget]]\n{limit} = 1e12\n")
    result = cli("check", stored("conv_xnnpack"), "--budgets", path, "--format", "json", *flags).json
    assert unused(result["notes"]) == notes


@pytest.mark.torch
def test_an_snr_that_is_not_the_devices_says_so(tmp_path):
    for name in ("model.pte", "model.etrecord"):
        shutil.copy(stored("chain") / name, tmp_path)
    (detail,) = Inspector.open(tmp_path).check({"min_output_snr_db": 60})["detail"]
    assert "nothing came from the device" in str(detail)


@pytest.mark.parametrize("percentile", [0.5, 0.99, 1])
def test_a_percentile_given_as_a_fraction_is_refused(inspector, percentile):
    with pytest.raises(FormatError, match=f"as {percentile * 100:g}"):
        inspector.check({"max_ms": 1e9, "percentile": percentile})


@pytest.mark.parametrize(
    "percentile, runs, passes", [(99, 99, False), (99, 100, True), (90, 9, False), (90, 10, True), (50, 1, True)]
)
def test_a_percentile_needs_runs_above_it(side, percentile, runs, passes):
    table = Inspector.open(side(runs=runs)).check({"max_ms": 1e9, "percentile": percentile, "warmup": 0})
    assert table["passed"].tolist() == [passes]


@pytest.mark.parametrize("change", [{"runtime": "reference"}, {"device": {"name": "qemu", "is_emulated": True}}])
def test_a_stand_ins_times_meet_no_limit(tmp_path, change):
    folder = shutil.copytree(RELEASE_2 / "fused", tmp_path / "capture")
    manifest = json.loads((folder / "capture.json").read_text())
    limits = {"max_ms": 1e9, "min_delegated_share": 0, "max_program_size": 1e9}

    def passed(**fields):
        (folder / "capture.json").write_text(json.dumps(manifest | {"runtime": "executorch"} | fields))
        return Inspector.open(folder).check(limits)["passed"].tolist()

    assert (passed(), passed(**change)) == ([True, True, True], [False, False, True])
