"""Traces constructed as the backend's source writes them."""

import pytest

from tests.backends.devices import opened
from tests.constructed import delegated, one_delegate_call

pytestmark = pytest.mark.torch


def test_core_ml_ops_go_by_debug_symbol(tmp_path):
    events = [
        delegated("linear_1:linear", 5 * 10**12, 5 * 10**12 + 700_000, b'{"preferredComputeUnit":"ANE"}'),
        delegated("x_cast:cast", 10**12, 10**12 + 300_000),
    ]
    _, rows = opened(
        tmp_path, "CoreMLBackend", {"linear_1:linear": [3]}, one_delegate_call(events), one_delegate_call(events[::-1])
    )
    assert rows.loc["linear_1:linear", ["module", "compute_unit", "share", "calls"]].tolist() == [
        "steps.1",
        "ANE",
        0.7,
        2,
    ]
    assert rows.loc["x_cast:cast", ["op", "attribution"]].tolist() == ["cast", "none"]
