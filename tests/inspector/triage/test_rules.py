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
    FindingKind.OUTLIERS: ("conv_xnnpack", depthwise_by_run(lambda run: 30 if run in (9, 20) else 1), "smooth"),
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
    shares = [finding.share for finding in found]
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
