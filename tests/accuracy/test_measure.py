"""Measures of a tensor's error."""

import numpy as np
import pytest
import torch

from etscope.accuracy.measure import compare, whole_snr_db

pytestmark = pytest.mark.torch


def test_metrics_by_their_definitions():
    a, b = np.array([1.0, 2, 5, -1]), np.array([1.0, 3, 3, -1])
    found = compare(torch.tensor(a), torch.tensor(b))
    assert (found.max_abs_error, found.mean_abs_error, found.mse, found.l1) == (2, 0.75, 1.25, 3)
    assert (found.snr_db, found.cosine) == pytest.approx(
        (10 * np.log10(20 / 5), a @ b / np.linalg.norm(a) / np.linalg.norm(b))
    )


@pytest.mark.parametrize("mask", [-1e4, -1e9, torch.finfo(torch.float32).min, -float("inf")])
def test_a_mask_hides_no_error_in_the_other_elements(mask):
    scores, other, masked = torch.randn(8, 8), torch.randn(8, 8), torch.full((8, 8), mask).triu(1)
    kept = masked == 0
    assert compare(other + masked, scores + masked).snr_db == pytest.approx(compare(other[kept], scores[kept]).snr_db)
    assert compare(scores * (1 + 1e-6) + masked, scores + masked).score_db > 100
    assert compare(scores, scores + masked).snr_db < 1


def test_one_wrong_element_of_a_large_tensor_lowers_the_score():
    right = torch.randn(4_000_000)
    wrong = right.clone()
    wrong[12345] += 0.1
    found = compare(wrong, right)
    assert found.snr_db > 80 and found.score_db < 60


def test_small_features_beside_large_ones_count():
    right = torch.cat([torch.rand(50, 4) * 600, torch.rand(50, 80)], 1)  # Boxes, and their scores.
    wrong = right.clone()
    wrong[:, 4:] += 0.01
    assert compare(wrong, right).snr_db == pytest.approx(compare(wrong[:, 4:], right[:, 4:]).snr_db)
    assert whole_snr_db(wrong, right) == pytest.approx(float(20 * (right.norm() / (wrong - right).norm()).log10()))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_scale_of_a_tensor_does_not_change_its_snr(scale):
    right = torch.rand(100) + 1
    assert compare(right * 1.01 * scale, right * scale).snr_db == pytest.approx(40, abs=0.1)
