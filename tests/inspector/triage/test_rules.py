"""Each rule, on real captures' events with chosen times."""

import pytest

from etscope import Inspector
from etscope.inspector.attribution.profile import ALL_RUNS
from etscope.inspector.opening import open_profile
from etscope.inspector.triage.finding import FindingKind
from etscope.inspector.triage.tables import triage
from tests.retiming import retimed, slowing, unchanged
from tests.stored import stored

ANYWHERE = object()


def by_work(name, instruction, run):
    """Times for `conv_xnnpack` that follow each layer's work."""
    kernel = name.split()[-2:][0]  # "GEMM" in "Fully Connected (NC, F32) GEMM #2".
    return {"DWConv": 0.05, "IGEMM": 1, "GEMM": 0.02 if instruction else 0.2}.get(kernel, 0.3)


def one_slow_convolution(name, instruction, run):
    return 30 if "IGEMM #3" in name else by_work(name, instruction, run)


def depthwise_by_run(factor_of_run):
    return lambda name, instruction, run: factor_of_run(run) if "DWConv" in name else 1


CASES = {
    FindingKind.FALLBACK: ("conv_xnnpack", slowing("mean", 100), ""),
    FindingKind.NOTHING_DELEGATED: ("conv", unchanged, ANYWHERE),
    FindingKind.CONSTANT_WORK: ("chain", slowing("permute", 5), ANYWHERE),
    FindingKind.COPIES: ("conv_xnnpack", slowing("Transpose", 30), None),
    FindingKind.CONVERSIONS: ("conv_int8", slowing("Convert", 30), None),
    FindingKind.SLOW_FOR_SIZE: ("conv_xnnpack", one_slow_convolution, "stages.1.spread"),
    FindingKind.SPLIT_GRAPH: ("encoder_xnnpack", slowing("DELEGATE_CALL", 900), ANYWHERE),
    FindingKind.FRAMEWORK_OVERHEAD: ("chain", slowing("OPERATOR_CALL", 900), None),
    FindingKind.SLOW_FIRST_RUN: ("conv_xnnpack", depthwise_by_run(lambda run: 90 if run == 0 else 1), "smooth"),
    FindingKind.OUTLIERS: ("conv_xnnpack", depthwise_by_run(lambda run: 30 if run in (9, 14, 20) else 1), "smooth"),
    FindingKind.DRIFT: ("conv_xnnpack", depthwise_by_run(lambda run: 1 + run / 5), "smooth"),
}


def capture_with(kind, tmp_path):
    name, slower, _ = CASES[kind]
    return retimed(stored(name), tmp_path / "capture", seed=0, slower=slower)


def findings(folder):
    return triage(open_profile(folder), ALL_RUNS).rows


@pytest.mark.parametrize("kind", CASES, ids=str)
def test_each_finding(tmp_path, kind):
    found = findings(capture_with(kind, tmp_path))
    shares = [finding.share for finding in found if finding.about == "time"]
    assert shares == sorted(shares, reverse=True)
    assert all(len(finding.advice) > 30 for finding in found)
    costliest = next(finding for finding in found if finding.finding is kind)
    assert CASES[kind][2] in (ANYWHERE, costliest.module)


def test_a_healthy_model_has_no_findings(tmp_path):
    assert findings(retimed(stored("conv_xnnpack"), tmp_path / "capture", seed=0, slower=by_work)) == []


def test_time_that_two_rules_could_explain_goes_to_one(tmp_path):
    """The chain's transposes of its weights are both constant work and copies."""
    found = findings(retimed(stored("chain"), tmp_path / "capture", seed=0, slower=slowing("permute", 100)))
    assert [finding.finding for finding in found] == [FindingKind.CONSTANT_WORK, FindingKind.NOTHING_DELEGATED]
    assert sum(finding.share for finding in found) <= 1


def test_advice_spells_an_option_as_the_caller_does(cli, tmp_path):
    folder = capture_with(FindingKind.SLOW_FIRST_RUN, tmp_path)
    assert "timings with --warmup." in cli("triage", folder).out
    assert "timings with `warmup=`." in " ".join(Inspector.open(folder).triage()["advice"])


def stall(kernel, *runs):
    return lambda name, instruction, run: (
        by_work(name, instruction, run) * (300 if kernel in name and run in runs else 1)
    )


@pytest.mark.parametrize("runs, stalled", [(1, 0), (2, 1), (3, 1), (3, 2), (5, 2), (30, 7)])
def test_one_stall_moves_no_share_and_blames_no_layer(tmp_path, runs, stalled):
    folder = retimed(stored("conv_xnnpack"), tmp_path / "a", seed=0, runs=runs, slower=stall("IGEMM #3", stalled))
    table = Inspector.open(folder).triage()
    assert table["module"].isna().all() and set(table["about"]) <= {"measurement"}
    assert any("one run" in note for note in table.attrs["notes"]) == (runs == 1)


def test_findings_about_the_measurement_come_last(tmp_path):
    def slower(name, instruction, run):
        return (20 if "mean" in name else 1) * (50 if run % 4 == 3 else 1)

    found = findings(retimed(stored("conv_xnnpack"), tmp_path / "a", seed=0, slower=slower))
    assert [each.about for each in found] == ["time"] * (len(found) - 1) + ["measurement"]
    assert found[-1].share > found[0].share and found[-1].module is None


@pytest.mark.parametrize("factor_of_run", [lambda run: 1 + run / 10, lambda run: 9 if run == 0 else 1])
def test_what_slows_every_layer_alike_is_not_put_down_to_the_largest(tmp_path, factor_of_run):
    def slower(name, instruction, run):
        return (30 if "IGEMM #3" in name else 1) * factor_of_run(run)

    last = findings(retimed(stored("conv_xnnpack"), tmp_path / "a", seed=0, slower=slower))[-1]
    assert (last.about, last.module) == ("measurement", None)


def test_leaving_out_the_first_run_removes_its_finding(tmp_path):
    inspector = Inspector.open(capture_with(FindingKind.SLOW_FIRST_RUN, tmp_path))
    assert "slow first run" not in set(inspector.triage(warmup=1)["finding"])


def test_the_summary_warns_when_a_stall_decides_its_ranking(cli, tmp_path):
    stalled = retimed(stored("conv_xnnpack"), tmp_path / "a", seed=0, slower=stall("GEMM #2", 7))
    assert "A few slow runs of forward put stages." in cli("inspect", stalled).out
    assert (
        "slow runs" not in cli("inspect", retimed(stored("conv_xnnpack"), tmp_path / "b", seed=0, slower=by_work)).out
    )
