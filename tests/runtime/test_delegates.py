"""Each loaded method holds its own options for each backend."""

import pytest
import torch

from etscope import UsageError, runtime
from etscope.accuracy.measure import snr_db
from etscope.export import lower
from tests import models

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def program():
    torch.manual_seed(0)
    return runtime.load(lower(*models.chain(32, 32, 16), backends=["lowbit", "fused"]).buffer)


def in_force(method):
    return method.backend_options["fused"]["executor"], method.backend_options["lowbit"]["kernel"]


def test_two_instances_with_two_backends_hold_four_sets_of_options(program):
    shared = {"fused": {"executor": "profiling"}, "lowbit": {"kernel": "portable"}}
    first = program.load_method(backend_options=shared)
    second = program.load_method(backend_options=shared)
    first.set_backend_options({"fused": {"executor": "simple"}})
    second.set_backend_options({"lowbit": {"kernel": "torch_int4"}})
    shared["lowbit"]["kernel"] = "dequantized"
    assert in_force(first) == ("simple", "portable")
    assert in_force(second) == ("profiling", "torch_int4")
    inputs = [torch.randn(2, 32)]
    assert 30 < snr_db(second.execute(inputs)[0], first.execute(inputs)[0]) < 80, "only the second computes in bfloat16"


@pytest.mark.parametrize(
    "wrong, message",
    [
        ({"fused": {"executer": "simple"}}, r"executor \(simple\|profiling\)"),
        ({"fused": {"profile_runs": True}}, "int from 1"),
        ({"npu": {}}, "It uses: "),
    ],
)
def test_one_wrong_option_leaves_all_as_they_were(program, wrong, message):
    method = program.load_method(backend_options={"lowbit": {"kernel": "portable"}})
    with pytest.raises(UsageError, match=message):
        method.set_backend_options({"lowbit": {"kernel": "auto"}} | wrong)
    assert in_force(method) == ("simple", "portable")
