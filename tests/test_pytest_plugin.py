"""The `etscope_profile` fixture. Where times decide, a capture with chosen times stands in for the measuring."""

import pytest

import etscope
from tests.retiming import retimed, slowing
from tests.stored import stored

pytest_plugins = ["pytester"]

USERS_TESTS = """
import os, pytest, etscope

@pytest.fixture
def profiled(etscope_profile, monkeypatch):
    monkeypatch.setitem(vars(etscope), "profile", lambda *_, **__: etscope.Inspector.open(os.environ["CAPTURE"]))
    return etscope_profile("a model", runtime="executorch")

def test_speed(profiled):
    profiled.assert_no_regression("speed.json")

def test_the_projects_budget(profiled):
    profiled.assert_within()

def test_a_budget_beside_this_file(profiled):
    profiled.assert_within("loose.toml")
"""


def test_a_users_suite_passes_until_a_layer_slows_down(pytester, monkeypatch, tmp_path):
    pytester.makepyprojecttoml("[tool.pytest.ini_options]\n[[tool.etscope.budget]]\nmax_ms = 3.2")
    pytester.makepyfile(**{"checks/test_model": USERS_TESTS})
    (pytester.path / "checks/loose.toml").write_text("[[budget]]\nmax_ms = 100")

    monkeypatch.setenv("CAPTURE", str(retimed(stored("conv_xnnpack"), tmp_path / "base", seed=0)))
    pytester.runpytest_subprocess("--etscope-update").assert_outcomes(passed=3)
    assert (pytester.path / "checks/speed.json").exists()

    slower = retimed(stored("conv_xnnpack"), tmp_path / "new", seed=1, slower=slowing("DWConv", 3))
    monkeypatch.setenv("CAPTURE", str(slower))
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(failed=2, passed=1)
    result.stdout.fnmatch_lines(
        ["Verdict: regression", "smooth *convolution*regression*", "FAILED  max_ms of forward*most in smooth*"]
    )


def test_the_plugin_costs_nothing_when_unused(pytester):
    pytester.makepyfile(
        """
        import sys

        def test_imports():
            assert "etscope.pytest_plugin" in sys.modules
            assert not {"numpy", "torch", "typer"} & set(sys.modules)
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


@pytest.fixture
def slightly_slower(etscope_profile, monkeypatch, tmp_path):
    """Than the baseline speed.json, by no more than one process can differ from another."""
    etscope.save_baseline(retimed(stored("conv_xnnpack"), tmp_path / "base", seed=0), tmp_path / "speed.json")
    capture = retimed(stored("conv_xnnpack"), tmp_path / "new", seed=1, speed=1.2)
    monkeypatch.setitem(vars(etscope), "profile", lambda *_, **__: etscope.Inspector.open(capture))
    return etscope_profile("a model", runtime="executorch")


def test_an_inconclusive_result_fails_only_if_strict(slightly_slower, tmp_path):
    slightly_slower.assert_no_regression(tmp_path / "speed.json")
    with pytest.raises(pytest.fail.Exception, match="Verdict: inconclusive"):
        slightly_slower.assert_no_regression(tmp_path / "speed.json", strict=True)


def test_limits_reach_the_comparison(slightly_slower, tmp_path):
    with pytest.raises(pytest.fail.Exception, match="Verdict: regression"):
        slightly_slower.assert_no_regression(tmp_path / "speed.json", noise=0.05)


def test_a_missing_baseline_says_how_to_make_it(slightly_slower, tmp_path):
    with pytest.raises(pytest.fail.Exception, match="Run pytest --etscope-update"):
        slightly_slower.assert_no_regression(tmp_path / "other.json")


def test_a_budget_may_be_a_dict(slightly_slower):
    with pytest.raises(pytest.fail.Exception, match="FAILED  max_ms of forward"):
        slightly_slower.assert_within({"max_ms": 1})


def test_the_runtime_must_be_named(etscope_profile):
    with pytest.raises(TypeError, match="needs `runtime=` or `device=`"):
        etscope_profile("a model")


@pytest.mark.torch
def test_a_bundle_is_run_on_the_model_as_it_is_now(etscope_profile, tmp_path):
    import torch

    from etscope.bundled_program import MethodTestCase, MethodTestSuite, build
    from etscope.export import lower

    model = torch.nn.Sequential(torch.nn.Linear(64, 8), torch.nn.Linear(8, 4))
    inputs = (torch.ones(64, 64),)
    bundle = tmp_path / "model.bpte"
    build(lower(model, inputs), [MethodTestSuite("forward", [MethodTestCase(inputs)])], bundle, model=model)
    etscope_profile(model, inputs, runtime="reference").assert_verifies(bundle)
    model[1].bias.data += 1
    with pytest.raises(pytest.fail.Exception, match="failed: 0 of 1 cases"):
        etscope_profile(model, inputs, runtime="reference").assert_verifies(bundle)


@pytest.mark.torch
def test_a_comparison_in_pairs_runs_where_the_profile_did(etscope_profile, request, tmp_path, monkeypatch):
    import etscope
    from tests import models
    from tests.retiming import retimed
    from tests.stored import stored

    profiled = etscope_profile(*models.chain(4, 4), runtime="reference", threads=1, runs=1)
    with pytest.raises(pytest.fail.Exception, match="--etscope-update"):
        profiled.assert_not_slower_than(tmp_path / "base")
    with monkeypatch.context() as updating:
        updating.setattr(request.config.option, "etscope_update", True)
        profiled.assert_not_slower_than(tmp_path / "base")
    profiled.assert_not_slower_than(
        tmp_path / "base", time_limit=0.001, threshold=1e6, min_share=1e6, folder=tmp_path / "kept"
    )
    assert "reference runtime" in repr(etscope.Inspector.open(tmp_path / "kept/new"))

    sides = [retimed(stored("chain"), tmp_path / str(speed), seed=0, speed=speed) for speed in (1, 2)]
    monkeypatch.setattr(etscope, "compare", lambda *_, **__: etscope.diff(*sides), raising=False)
    with pytest.raises(pytest.fail.Exception, match="Verdict: regression"):
        profiled.assert_not_slower_than(tmp_path / "base")
