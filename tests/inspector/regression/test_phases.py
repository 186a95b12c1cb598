import numpy as np
import pytest

import etscope
from etscope.errors import EtscopeError
from tests.generations import generation
from tests.retiming import retimed
from tests.stored import stored

PREFILLS = 8
STEPS = 32


def generated(folder, *, seed, prefill=1, prompt=12):
    """A prefill takes five times as long as a step, times `prefill`."""

    def slower(name, instruction, run):
        return 5 * prefill if run < PREFILLS else 1

    retimed(stored("llama"), folder, seed=seed, runs=PREFILLS + STEPS, slower=slower)
    lengths = [prompt] * PREFILLS + [1] * STEPS
    np.savez(folder / "calls.npz", **{f"{run}/forward/in0": np.ones((1, n), int) for run, n in enumerate(lengths)})
    return folder


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return generated(tmp_path_factory.mktemp("phases") / "base", seed=0)


def verdicts(result):
    return dict(zip(result.methods["phase"], result.methods["verdict"], strict=True))


def test_a_slower_prefill_is_not_hidden_by_the_steps(base, tmp_path):
    new = generated(tmp_path / "new", seed=1, prefill=2)
    etscope.save_baseline(base, tmp_path / "base.json")
    for side in (base, tmp_path / "base.json"):
        assert verdicts(etscope.diff(side, new)) == {"prefill": "regression", "decode": "unchanged"}
        assert etscope.diff(side, new, phase="decode").verdict == "unchanged"


def test_a_longer_prompt_is_no_regression(base, tmp_path):
    etscope.save_baseline(base, tmp_path / "base.json")
    result = etscope.diff(tmp_path / "base.json", generated(tmp_path / "new", seed=1, prefill=2, prompt=24))
    assert verdicts(result) == {"prefill": "inconclusive", "decode": "unchanged"}
    assert any("12 tokens before and 24 now" in note for note in result.notes)


def test_a_baseline_without_phases_stands_for_the_main_phase_alone(base, tmp_path):
    plain = retimed(stored("llama"), tmp_path / "plain", seed=2)
    etscope.save_baseline(plain, tmp_path / "old.json")
    assert verdicts(etscope.diff(tmp_path / "old.json", base)) == {"prefill": "added", "decode": "unchanged"}
    assert etscope.diff(tmp_path / "old.json", base, select=":16").verdict == "inconclusive"
    with pytest.raises(EtscopeError, match="no phase prefill"):
        etscope.diff(tmp_path / "old.json", base, phase="prefill")


def test_a_budget_is_checked_in_each_phase_or_in_its_own(tmp_path):
    inspector = etscope.Inspector.open(generation("stalls", tmp_path))
    each = inspector.check({"max_ms": 1, "warmup": 2})
    assert each[["phase", "passed"]].values.tolist() == [["prefill", False], ["decode", True]]
    assert each["actual"][1] == pytest.approx(inspector.table("run")["total_time"][3:].median())
    assert "attention.wo" not in each["detail"][1]
    assert inspector.check({"phase": "decode", "max_ms": 1}).attrs["verdict"] == "passed"
    assert inspector.check({"max_ms": 1}, phase="decode", select="16:").attrs["verdict"] == "failed"


@pytest.mark.parametrize(
    ("budget", "cause"),
    [({"phase": "decod", "max_ms": 1}, "no phase 'decod'"), ({"phase": "decode", "max_program_size": 1}, "not apply")],
)
def test_a_phase_that_bounds_nothing_is_refused(base, budget, cause):
    with pytest.raises(EtscopeError, match=cause):
        etscope.Inspector.open(base).check(budget)
