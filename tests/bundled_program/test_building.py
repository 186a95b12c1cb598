"""Bundles that we build, on the real runtime."""

import pytest
import torch
from executorch.extension.pybindings import portable_lib

from etscope import UsageError
from etscope.bundled_program import MethodTestCase, MethodTestSuite, build, verify
from etscope.export import lower
from tests import models, oracle

pytestmark = pytest.mark.torch


def their_verdict(path, method, case):
    data = path.read_bytes()
    bundle = portable_lib._load_bundled_program_from_buffer(data)
    try:
        bundle.verify_result_with_bundled_expected_output(method, case, 1e-3, 1e-5)
    except RuntimeError:
        return False
    return True


def test_the_real_runtime_verifies_what_we_build(tmp_path):
    net, _ = models.chain(64, 64)
    scaled = models.Function(lambda x, times, shift, flag: x * times + shift if flag else x)
    methods = {"net": net, "scaled": scaled}
    inputs = {"net": (torch.randn(40, 64),), "scaled": (torch.randn(3), 2, 0.5, True)}
    wrong = MethodTestCase(inputs["scaled"], [torch.zeros(3)])
    suites = [
        MethodTestSuite("scaled", [MethodTestCase(inputs["scaled"]), wrong]),
        MethodTestSuite("net", [MethodTestCase((torch.randn(64, 40).T,))]),
    ]
    path = tmp_path / "ours.bpte"
    bundle = build(lower(methods, inputs), suites, path, model=methods)
    assert their_verdict(path, "net", 0)
    assert their_verdict(path, "scaled", 0)
    assert not their_verdict(path, "scaled", 1)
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


def test_a_model_that_changes_an_input_gets_its_expected_outputs(tmp_path):
    model = models.Function(lambda kept, total: total.add_(kept).sin())
    inputs = (torch.randn(4), torch.randn(4))
    oracle.export(tmp_path, {"forward": (model, tuple(each.clone() for each in inputs))})
    suites = [MethodTestSuite("forward", [MethodTestCase(inputs)])]
    bundle = build(tmp_path / "model.pte", suites, tmp_path / "x.bpte", model=model)
    assert their_verdict(tmp_path / "x.bpte", "forward", 0)
    assert verify(bundle).passed
