import pytest
import torch
from torch import nn

import etscope
from etscope.inspector.numerics.logits import keeps_the_distribution, logit_agreement

pytestmark = pytest.mark.torch


def test_the_measures_by_their_definitions():
    reference = torch.randn(2, 20, 9)
    actual = reference + torch.randn_like(reference)
    found = logit_agreement(actual, reference)
    divergence = nn.functional.kl_div(actual.log_softmax(-1), reference.softmax(-1), reduction="sum") / 40
    assert found.kl_divergence == pytest.approx(float(divergence), rel=1e-4)
    assert found.top1_agreement == pytest.approx(float((actual.argmax(-1) == reference.argmax(-1)).float().mean()))


@pytest.mark.parametrize("last, is_measured", [(nn.Identity(), True), (nn.LayerNorm(7), False)])
def test_only_what_a_linear_layer_gives_is_taken_for_logits(last, is_measured):
    table = etscope.profile(nn.Sequential(nn.Linear(4, 7), last), (torch.randn(3, 4),), runs=1).numerics()
    assert table["kl_divergence"].notna().any() == is_measured


def test_a_common_shift_keeps_the_distribution_and_noise_does_not():
    reference = 4 * torch.randn(1, 500)
    assert keeps_the_distribution(reference + 10, reference)
    assert not keeps_the_distribution(reference + 3 * torch.randn(1, 500), reference)
    assert not keeps_the_distribution(torch.randn(1, 500) / 100, reference / 400)  # Both are nearly blind.
