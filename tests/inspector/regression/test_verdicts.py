"""Verdicts on real captures with chosen times."""

from xml.etree import ElementTree

import pytest

import etscope
from tests.retiming import slowing


def regressed(result):
    return result.rows[result.rows["verdict"] == "regression"]


@pytest.mark.parametrize(
    "speed, verdict, status, strict_status",
    [
        (1, "unchanged", 0, 0),
        (1.2, "inconclusive", 0, 1),
        (0.85, "inconclusive", 0, 1),
        (2, "regression", 1, 1),
        (0.5, "improvement", 0, 0),
    ],
)
def test_a_uniform_shift_with_one_process_a_side(cli, side, speed, verdict, status, strict_status):
    base = side()
    new = side(speed=speed)
    result = cli("diff", base, new, "--format", "json", status=status).json
    assert result["verdict"] == verdict
    asks_for_more = any("more captures" in note for note in result["notes"])
    assert asks_for_more == (verdict == "inconclusive")
    cli("diff", base, new, "--strict", status=strict_status)


@pytest.mark.parametrize("speed", [0.8, 1, 1.25])
def test_one_slow_layer_is_found_through_the_machines_drift(cli, side, speed):
    base = side()
    new = side(speed=speed, slower=slowing("F32) IGEMM #3", 1.5))
    result = etscope.diff(base, new)
    assert regressed(result).index.tolist() == [0]
    first = result.rows.iloc[0]
    assert first["module"] == "stages.1.spread"
    assert first["ratio_low"] < 1.5 * speed < first["ratio_high"]
    assert first["adjusted_ratio"] == pytest.approx(1.5, rel=0.03)
    assert "| stages.1.spread | convolution |" in cli("diff", base, new, "--format", "markdown", status=1).out
    report = ElementTree.fromstring(cli("diff", base, new, "--format", "junit", status=1).out)
    assert len(report.findall(".//testcase/failure")) == 2  # The method and the layer.


def test_several_processes_settle_a_small_shift(side, tmp_path):
    for luck in (0.98, 1, 1.01, 1.03):
        for folder, speed in (("base", 1), ("same", 1.01), ("slower", 1.15)):
            side(folder=folder, speed=speed * luck)
    same = etscope.diff(tmp_path / "base", tmp_path / "same")
    assert same.verdict == "unchanged"
    assert same.methods["base_processes"].item() == 4
    assert etscope.diff(tmp_path / "base", tmp_path / "slower").verdict == "regression"


def test_speeding_most_layers_up_blames_none_of_the_rest(side):
    result = etscope.diff(side(), side(slower=lambda name, *_: 1 if "Fully" in name else 0.78))
    assert result.verdict != "regression"
    assert regressed(result).empty


def in_two_runs_of_three(factor, kernel=""):
    return lambda name, _, run: factor if kernel in name and run % 3 else 1


def test_a_busy_spell_is_no_regression(side):
    result = etscope.diff(side(), side(slower=in_two_runs_of_three(1.6)))
    assert result.verdict == "inconclusive"
    assert result.methods["quiet_ratio"].item() == pytest.approx(1, abs=0.03)


def test_a_busy_machine_makes_it_inconclusive_and_points_to_compare(cli, side):
    calm, busy = side(), side(speed=2, slower=in_two_runs_of_three(3))
    for sides, status in (((calm, busy), 1), ((busy, calm), 0)):
        result = cli("diff", *sides, "--format", "json", status=status).json
        assert result["verdict"] == "inconclusive" and "`etscope compare`" in " ".join(result["notes"])
        assert {row["verdict"] for row in result["rows"]} == {"inconclusive"}


def test_a_verdict_does_not_contradict_its_figures(side):
    slow_layer = slowing("F32) IGEMM #3", 1.5)
    assert etscope.diff(side(), side(speed=0.68, slower=slow_layer)).verdict != "regression"
    by_chance = etscope.diff(side(), side(speed=0.8, slower=slow_layer))
    assert (by_chance.methods["verdict"][0], by_chance.rows["verdict"][0]) == ("inconclusive", "regression")
    assert by_chance.rows["ratio"][0] > 1 and "The total shows nothing" in repr(by_chance)


def test_layers_that_slowed_by_more_than_a_machine_could_are_all_blamed(side):
    result = etscope.diff(side("encoder_xnnpack"), side("encoder_xnnpack", slower=linear_layers(3)))
    assert set(regressed(result)["op"]) == {"linear"}
    assert len(regressed(result)) == (result.rows["op"] == "linear").sum()


def test_a_threshold_that_was_meant_as_a_percentage(cli, side):
    assert "5 means 500%; for 5% give 0.05" in cli("diff", side(), side(), "--threshold", 5).out


def test_a_layers_large_loss_in_most_runs_is_a_regression(side):
    result = etscope.diff(side(), side(slower=in_two_runs_of_three(3, "DWConv")))
    assert result.verdict == "regression"
    assert result.rows.loc[0, ["module", "verdict"]].tolist() == ["smooth", "regression"]


def linear_layers(factor, first=1):
    """Slows every linear layer by `factor`, and the first of them by `first` on top."""
    seen = []

    def slower(name, instruction, run):
        if "Fully" not in name:
            return 1
        seen.append((name, instruction))
        return factor * first if (name, instruction) == seen[0] else factor

    return slower


def test_layers_are_set_against_those_that_run_the_same_kernel(side):
    base = side("encoder_xnnpack")
    assert etscope.diff(base, side("encoder_xnnpack", slower=linear_layers(1.25))).verdict == "inconclusive"
    one_stands_out = side("encoder_xnnpack", slower=linear_layers(1.25, first=1.4))
    assert len(regressed(etscope.diff(base, one_stands_out))) == 1


def test_several_processes_show_that_a_kernel_itself_changed(side, tmp_path):
    for luck in (0.8, 0.9, 1, 1.1, 1.2):
        side("encoder_xnnpack", "base", speed=luck)
        side("encoder_xnnpack", "new", speed=luck, slower=linear_layers(1.25))
    result = etscope.diff(tmp_path / "base", tmp_path / "new")
    assert result.verdict == "regression"
    assert set(regressed(result)["op"]) == {"linear"}


def test_too_few_runs_show_only_a_large_change(side):
    assert etscope.diff(side(runs=3), side(runs=3)).verdict == "inconclusive"
    assert etscope.diff(side(runs=3), side(runs=3, speed=1.6)).verdict == "inconclusive"
    doubled = etscope.diff(side(runs=3), side(runs=3, speed=2))
    assert doubled.verdict == "regression"
    assert doubled.rows["verdict"][0] == "regression"


def test_slow_first_runs_do_not_count(side):
    result = etscope.diff(side(), side(slower=lambda _, __, run: 50 if run < 2 else 1))
    assert result.methods["ratio"].item() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("speed, verdict", [(1, "unchanged"), (1.08, "regression")])
def test_exact_cycle_counts_need_no_repeats(side, speed, verdict):
    result = etscope.diff(side(runs=1, noise=0), side(runs=1, noise=0, speed=speed), ticks="cycles")
    assert result.verdict == verdict
