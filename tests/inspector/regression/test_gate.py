"""The gate's options, and what it makes of changes that no pairing settled."""

from xml.etree import ElementTree

import pytest

import etscope
from etscope.inspector.regression.costs import ProgramCosts, bytes_change, load_change
from etscope.inspector.regression.gate import Gate, Measure, gate_of
from tests.retiming import retimed, slowing
from tests.stored import stored


@pytest.mark.parametrize("given", ["size=10%, load=0.5", {"size": 0.1, "load": "50%"}])
def test_limits_as_text_or_numbers(given):
    assert gate_of({}, max_growth=given).max_growth == {"size": 0.1, "load": 0.5}


@pytest.mark.parametrize(
    "given",
    [{"max_growth": each} for each in ("size", "size=-1%", "time=5%", "size=nan", "size=5")] + [{"accept": "sizes"}],
)
def test_a_bad_limit_is_refused(given):
    with pytest.raises(etscope.UsageError):
        gate_of({}, **given)


@pytest.mark.parametrize(
    "base, new, limit, verdict",
    [
        (2000, 2400, "", "unchanged"),
        (2000, 2001, "size=0%", "regression"),
        (10**6, 1_049_000, "", "unchanged"),
        (10**6, 1_051_000, "", "regression"),
        (10**6, 10**5, "", "improvement"),
    ],
)
def test_size(base, new, limit, verdict):
    assert bytes_change(Measure.SIZE, None, base, new, gate_of({}, max_growth=limit)).verdict == verdict


@pytest.mark.parametrize("factor, verdict", [(1, "unchanged"), (1.2, "unchanged"), (2, "regression")])
def test_load_time_is_judged_without_the_order_of_loading(factor, verdict):
    base, new = [30, 10, 31, 11, 29, 10, 30], [factor * each for each in (10, 30, 10, 32, 10, 31, 10)]
    change = load_change("forward", ProgramCosts(loads={"forward": base}), ProgramCosts(loads={"forward": new}), Gate())
    assert change.verdict == verdict and change.new / change.base == pytest.approx(factor, rel=0.03)


def busy(tmp_path, name, slower, seed):
    """Most of its runs take three times as long as the quiet ones."""

    def factor(event, instruction, run):
        return slower(event, instruction, run) * (1 if run % 4 == 0 else 3)

    return retimed(stored("conv_xnnpack"), tmp_path / name, runs=40, slower=factor, seed=seed)


@pytest.mark.parametrize(
    "factor, verdict, passed", [(1.1, "inconclusive", True), (2, "inconclusive", False), (26, "regression", False)]
)
def test_a_busy_machine_excuses_only_its_noise(tmp_path, factor, verdict, passed):
    result = etscope.diff(busy(tmp_path, "base", lambda *_: 1, 0), busy(tmp_path, "new", lambda *_: factor, 1))
    assert (result.verdict, result.passed) == (verdict, passed)


def test_the_layer_that_added_most_is_named_though_unproven(tmp_path, cli):
    sides = busy(tmp_path, "base", lambda *_: 1, 0), busy(tmp_path, "new", slowing("DWConv", 400), 1)
    assert set(etscope.diff(*sides).rows["verdict"]) == {"inconclusive"}
    assert "smooth" in cli("diff", *sides, status=1).out
    (failure,) = ElementTree.fromstring(cli("diff", *sides, "--format", "junit", status=1).out).iter("failure")
    assert "smooth" in failure.text
