"""Bundled programs, to and from real ExecuTorch."""

from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from executorch.devtools import BundledProgram
from executorch.devtools.bundled_program import config, serialize
from executorch.extension.pybindings import portable_lib

from etscope import UsageError
from etscope.bundled_program import Bundle, MethodTestCase, MethodTestSuite, build, verify
from etscope.export import lower
from etscope.flatbuffer.encode import encode
from etscope.program.bundle import IDENTIFIER, LAYOUT
from tests import faults, models, oracle

pytestmark = pytest.mark.torch


def their_verdict(path, method, case):
    data = path.read_bytes()
    bundle = portable_lib._load_bundled_program_from_buffer(data)
    try:
        bundle.verify_result_with_bundled_expected_output(method, case, 1e-3, 1e-5)
    except RuntimeError:
        return False
    return True


@pytest.fixture(scope="module")
def their_bundle(tmp_path_factory):
    """Three cases, of which the second expects one element 0.02 too high."""
    folder, (model, inputs) = tmp_path_factory.mktemp("bundle"), models.chain(8, 8, 4)
    program, cases = oracle.export(folder, {"forward": (model, inputs)}, xnnpack=True), []
    for number in range(3):
        x = torch.randn(2, 8)
        expected = model(x).detach()
        expected[1, 2] += 0.02 * (number == 1)
        cases.append(config.MethodTestCase((x,), (expected,)))
    (folder / "cases.bpte").write_bytes(
        serialize.serialize_from_bundled_program_to_flatbuffer(
            BundledProgram(program, [config.MethodTestSuite("forward", cases)])
        )
    )
    return folder / "cases.bpte"


@pytest.mark.parametrize("runtime", ["reference", "executorch"])
def test_a_failure_gives_the_worst_element_and_a_tolerance_that_passes(cli, their_bundle, runtime):
    rows = cli("verify", their_bundle, "--runtime", runtime, "--format", "json", status=1).json["rows"]
    assert [row["passed"] for row in rows] == [True, False, True]
    assert (rows[1]["worst_index"], rows[1]["mismatched"], rows[1]["max_abs_error"]) == (
        "[1, 2]",
        1 / 8,
        pytest.approx(0.02, abs=1e-5),
    )
    assert verify(their_bundle, runtime=runtime, atol=rows[1]["passing_atol"]) and not verify(
        their_bundle, runtime=runtime, atol=0.98 * rows[1]["passing_atol"]
    )


def test_tolerances_junit_and_info(cli, their_bundle):
    for key in ("float32", "0", "forward:0"):
        cli("verify", their_bundle, "--tolerance", f"{key}=0,0.03")
    cli("verify", their_bundle, "--tolerance", "float16=0,0.03", status=1)
    assert (
        "forward:7 is no dtype or output" in cli("verify", their_bundle, "--tolerance", "forward:7=0,1", status=2).err
    )
    report = ElementTree.fromstring(cli("verify", their_bundle, "--format", "junit", status=1).out)
    assert [case.find("failure") is not None for case in report.iter("testcase")] == [False, True, False]
    rows = cli("info", their_bundle, "--format", "json").json["rows"]
    assert sum(row["bytes"] for row in rows if row["section"] == "size") == their_bundle.stat().st_size
    assert "3 cases" in cli("info", their_bundle).out


def test_the_real_runtime_verifies_what_we_build(tmp_path):
    scaled = models.Function(lambda x, times, shift, flag: x * times + shift if flag else x)
    methods, inputs = (
        {"net": models.chain(64, 64)[0], "scaled": scaled},
        {"net": (torch.randn(40, 64),), "scaled": (torch.randn(3), 2, 0.5, True)},
    )
    suites = [
        MethodTestSuite(
            "scaled", [MethodTestCase(inputs["scaled"]), MethodTestCase(inputs["scaled"], [torch.zeros(3)])]
        ),
        MethodTestSuite("net", [MethodTestCase((torch.randn(64, 40).T,))]),
    ]
    bundle = build(lower(methods, inputs), suites, tmp_path / "ours.bpte", model=methods)
    assert [their_verdict(tmp_path / "ours.bpte", *each) for each in [("net", 0), ("scaled", 0), ("scaled", 1)]] == [
        True,
        True,
        False,
    ]
    assert verify(bundle).rows["passed"].tolist() == [True, True, False]
    assert bundle.suites[1].test_cases[0].inputs[1:] == [2, 0.5, True]


@pytest.mark.parametrize(
    "suites, message",
    [
        ([], "at least one test case"),
        ([MethodTestSuite("forward", [])], "at least one test case"),
        ([MethodTestSuite("encode", [MethodTestCase(())])], "no method encode"),
        (
            [MethodTestSuite("forward", [MethodTestCase((torch.ones(3, 8),))])],
            r"case 0 of forward: input 0 .* must be float32\[2,8\]",
        ),
        ([MethodTestSuite("forward", [MethodTestCase((torch.ones(2, 8),), [torch.ones(2)])])], "output 0"),
    ],
)
def test_cases_are_checked_when_built(real, tmp_path, suites, message):
    with pytest.raises(UsageError, match=message):
        build(real("chain").folder / "model.pte", suites, tmp_path / "x.bpte")
    assert not list(tmp_path.iterdir())


def test_nothing_to_check_is_an_error(cli, real, tmp_path):
    program = (real("chain").folder / "model.pte").read_bytes()
    (tmp_path / "empty.bpte").write_bytes(encode(LAYOUT, {"version": 2, "suites": [], "program": program}, IDENTIFIER))
    assert "no test cases" in cli("verify", tmp_path / "empty.bpte", status=2).err
    with pytest.raises(UsageError, match="no expected outputs"):
        verify(
            build(program, [MethodTestSuite("forward", [MethodTestCase((torch.ones(2, 8),))])], tmp_path / "blind.bpte")
        )


@pytest.mark.parametrize("runtime", ["reference", "executorch"])
def test_state_carries_between_cases_unless_it_is_reset(real, tmp_path, runtime):
    capture = real("stateful")
    suite = MethodTestSuite("forward", [MethodTestCase(inputs) for _, inputs in capture.calls])
    bundle = build(capture.folder / "model.pte", [suite], tmp_path / "state.bpte", model=models_copy(capture.model))
    assert verify(bundle, runtime=runtime).passed
    assert verify(bundle, runtime=runtime, reset_state=True).rows["passed"].tolist() == [True, False, False, False]


def models_copy(model):
    fresh = models.Memory().requires_grad_(False)
    fresh.write.load_state_dict(model.write.state_dict())
    return fresh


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
