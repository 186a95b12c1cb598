"""Every command that judges a tensor gives the same answer on the same tensors."""

import shutil
from types import SimpleNamespace

import pytest
import torch

import etscope
from etscope.accuracy.levels import Precision
from etscope.experiments.bench.session import agreement
from etscope.experiments.bisect.judging import judge
from etscope.experiments.tune.accuracy import Floor
from etscope.inspector.opening import open_profile
from etscope.inspector.regression.programs import outputs_change
from etscope.inspector.regression.sampling import facts_of
from tests import oracle
from tests.inspector.numerics.cases import Apply, save_calls

pytestmark = pytest.mark.torch

SHAPE = (300, 84)
LIMIT_DB = 60


def plain():
    return torch.randn(SHAPE) * 10.0 ** torch.randint(-3, 3, ())


def masked():
    return torch.randn(SHAPE).index_fill(1, torch.arange(70, 84), -1e9)


def boxes_and_scores():
    return torch.rand(SHAPE) * torch.where(torch.arange(84) < 4, 640, 1)


def ids():
    return torch.randint(30_000, 50_000, SHAPE)


def rounded(right):
    return right * (1 + 1e-7 * torch.randn(SHAPE)) if right.is_floating_point() else right


def one_element(right):
    wrong = right.clone()
    wrong[torch.randint(300, ()), 10] += 1 if right.dtype == torch.int64 else right[:, 10].abs().mean() / 2
    return wrong


def small_part(right):
    return torch.cat([right[:, :4], right[:, 4:70].flip(0), right[:, 70:]], 1)


def not_a_number(right):
    return right.index_put((torch.tensor(5), torch.tensor(20)), right.new_tensor(float("nan")))


@pytest.fixture(scope="module")
def copying(tmp_path_factory):
    """For each dtype, a real capture of a program that returns a copy of its input."""
    folders = {dtype: tmp_path_factory.mktemp("copying") for dtype in (torch.float32, torch.int64)}
    for dtype, folder in folders.items():
        oracle.capture(folder, Apply(lambda x: x * 1), (torch.ones(SHAPE, dtype=dtype),), runs=1)
    return folders


def answers(source, tmp_path, right, actual):
    """Whether each command passes `actual`, where `right` is the truth."""
    base, new = (shutil.copytree(source, tmp_path / name) for name in ("base", "new"))
    save_calls(base / "calls.npz", [("forward", [right])], [[right]])
    save_calls(new / "calls.npz", [("forward", [right])], [[actual]])
    inspector = etscope.Inspector.open(new)
    sides = (facts_of(open_profile(folder)) for folder in (base, new))
    outputs = outputs_change("forward", *sides)
    floor = Floor(min_snr_db=LIMIT_DB)
    return {
        "numerics": inspector.numerics().attrs["verdict"] == "match",
        "numerics with a threshold": inspector.numerics(min_snr_db=LIMIT_DB).attrs["verdict"] == "match",
        "budget": inspector.check({"min_output_snr_db": LIMIT_DB}).attrs["verdict"] == "passed",
        "compare": outputs.verdict == "unchanged",
        "tune": floor.is_met(floor.measure([[actual]], [[right]], [0])),
        "bisect": not judge([actual], [right], lambda: [[right]], Precision.FLOAT).is_bad,
        "bench": min(agreement([SimpleNamespace(outputs=[actual])], [SimpleNamespace(outputs=[right])])) >= LIMIT_DB,
    }


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "make, change",
    [
        (make, change)
        for make in (plain, masked, boxes_and_scores, ids)
        for change in (rounded, one_element, small_part, not_a_number)
        if (make, change) != (ids, not_a_number)
    ],
)
def test_all_pass_rounding_and_none_passes_a_fault(copying, tmp_path, make, change, seed):
    torch.manual_seed(seed)
    right = make()
    found = answers(copying[right.dtype], tmp_path, right, change(right))
    assert found == dict.fromkeys(found, change is rounded)
