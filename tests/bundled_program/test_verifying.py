"""Verifying bundles, ExecuTorch's own among them."""

from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from executorch.devtools import BundledProgram
from executorch.devtools.bundled_program import config, serialize

from etscope import UsageError
from etscope.bundled_program import Bundle, MethodTestCase, MethodTestSuite, build, verify
from etscope.flatbuffer.encode import encode
from etscope.inspector.numerics import analysis
from etscope.inspector.numerics.result import NumericsRow, NumericsVerdict, Status, TensorOrigin
from etscope.program.bundle import IDENTIFIER, LAYOUT
from etscope.workflows import bundles
from tests import faults, models, oracle

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def their_bundle(tmp_path_factory):
    """Three cases, of which the second expects one element 0.02 too high."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("bundle")
    model, inputs = models.chain(8, 8, 4)
    program = oracle.export(folder, {"forward": (model, inputs)}, xnnpack=True)
    batches = torch.randn(3, 2, 8)
    expected = model(batches).detach()
    expected[1, 1, 2] += 0.02
    cases = [config.MethodTestCase((x.clone(),), (y.clone(),)) for x, y in zip(batches, expected, strict=True)]
    bundle = BundledProgram(program, [config.MethodTestSuite("forward", cases)])
    path = folder / "cases.bpte"
    path.write_bytes(serialize.serialize_from_bundled_program_to_flatbuffer(bundle))
    return path


@pytest.mark.parametrize("runtime", ["reference", "executorch"])
def test_a_failure_gives_the_worst_element_and_a_tolerance_that_passes(cli, their_bundle, runtime):
    rows = cli("verify", their_bundle, "--runtime", runtime, "--format", "json", status=1).json["rows"]
    assert [row["passed"] for row in rows] == [True, False, True]
    failure = rows[1]
    assert failure["worst_index"] == "[1, 2]"
    assert failure["mismatched"] == 1 / 8
    assert failure["max_abs_error"] == pytest.approx(0.02, abs=1e-5)
    assert verify(their_bundle, runtime=runtime, atol=failure["passing_atol"])
    assert not verify(their_bundle, runtime=runtime, atol=0.98 * failure["passing_atol"])


@pytest.mark.parametrize("key, status", [("float32", 0), ("0", 0), ("forward:0", 0), ("float16", 1)])
def test_a_tolerance_holds_for_what_it_names(cli, their_bundle, key, status):
    cli("verify", their_bundle, "--tolerance", f"{key}=0,0.03", status=status)


def test_a_tolerance_that_names_nothing_is_refused(cli, their_bundle):
    said = cli("verify", their_bundle, "--tolerance", "forward:7=0,1", status=2).err
    assert "forward:7 is no dtype or output" in said


def test_junit_has_a_test_for_each_case(cli, their_bundle):
    report = ElementTree.fromstring(cli("verify", their_bundle, "--format", "junit", status=1).out)
    assert [case.find("failure") is not None for case in report.iter("testcase")] == [False, True, False]


def test_info_accounts_for_the_whole_bundle(cli, their_bundle):
    rows = cli("info", their_bundle, "--format", "json").json["rows"]
    assert sum(row["bytes"] for row in rows if row["section"] == "size") == their_bundle.stat().st_size
    assert "3 cases" in cli("info", their_bundle).out


def test_nothing_to_check_is_an_error(cli, real, tmp_path):
    program = (real("chain").folder / "model.pte").read_bytes()
    (tmp_path / "empty.bpte").write_bytes(encode(LAYOUT, {"version": 2, "suites": [], "program": program}, IDENTIFIER))
    assert "no test cases" in cli("verify", tmp_path / "empty.bpte", status=2).err
    with pytest.raises(UsageError, match="no expected outputs"):
        verify(
            build(program, [MethodTestSuite("forward", [MethodTestCase((torch.ones(2, 8),))])], tmp_path / "blind.bpte")
        )


def with_empty_slots(model):
    fresh = models.Memory().requires_grad_(False)
    fresh.write.load_state_dict(model.write.state_dict())
    return fresh


@pytest.mark.parametrize("runtime", ["reference", "executorch"])
def test_state_carries_between_cases_unless_it_is_reset(real, tmp_path, runtime):
    capture = real("stateful")
    suite = MethodTestSuite("forward", [MethodTestCase(inputs) for _, inputs in capture.calls])
    bundle = build(
        capture.folder / "model.pte", [suite], tmp_path / "state.bpte", model=with_empty_slots(capture.model)
    )
    assert verify(bundle, runtime=runtime).passed
    assert verify(bundle, runtime=runtime, reset_state=True).rows["passed"].tolist() == [True, False, False, False]


def test_with_the_record_a_failure_names_the_layer(cli, tmp_path):
    model, inputs = models.conv_net()
    faults.capture_beside_record(tmp_path, faults.with_fault(model, "stages.1.spread"), model, inputs, xnnpack=True)
    x = torch.randn_like(inputs[0])
    np.savez(tmp_path / "cases.npz", **{"0/forward/in0": x.numpy(), "0/forward/out0": model(x).detach().numpy()})
    cli("bundle", tmp_path / "model.pte", "--inputs", tmp_path / "cases.npz", "-o", tmp_path / "cases.bpte")
    result = cli(
        "verify", tmp_path / "cases.bpte", "--etrecord", tmp_path / "model.etrecord", "--format", "json", status=1
    ).json
    assert result["first_divergence"]["module"] == "stages.1.spread"
    assert np.array_equal(Bundle(tmp_path / "cases.bpte").suites[0].test_cases[0].inputs[0].numpy(), x)


def test_the_explanation_claims_no_more_than_numerics_found(cli, their_bundle, monkeypatch):
    def note(**found):
        real = analysis.numerics
        monkeypatch.setattr(bundles, "numerics", lambda *arguments: replace(real(*arguments), **found))
        record = their_bundle.parent / "model.etrecord"
        return cli("verify", their_bundle, "--etrecord", record, "--format", "json", status=1).json["notes"][-1]

    assert "agrees with the record's graph" in note()
    incomplete = note(verdict=NumericsVerdict.INCOMPLETE, explanation="Some ops were not checked.")
    assert "agrees" not in incomplete and incomplete.endswith("Some ops were not checked.")
    row = NumericsRow(
        method="forward", run=1, op="quantize", output=0, origin=TensorOrigin.REPLAY, status=Status.DIVERGED
    )
    assert "root module" not in note(verdict=NumericsVerdict.DIVERGED, first_divergence=row)
