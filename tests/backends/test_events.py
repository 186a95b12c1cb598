"""The general reader, for a backend that etscope does not know."""

import pytest

from tests.backends.devices import opened
from tests.constructed import delegated, one_delegate_call

pytestmark = pytest.mark.torch


def test_an_unknown_backend_goes_by_its_delegate_map(tmp_path):
    events = [
        delegated(7, 2000, 502_000),
        delegated("fused", 600_000, 1_600_000),
        delegated("all", 1500, 1_801_500),
        delegated("counted", 0, 99),
    ]
    _, rows = opened(tmp_path, "NewNpu", {7: [1], "fused": [3, 4]}, one_delegate_call(events))
    assert rows.loc[["7", "fused"], ["backend", "module", "fused", "self_time"]].values.tolist() == [
        ["NewNpu", "steps.0", None, 0.5],
        ["NewNpu", "steps.1", "tanh", 1],
    ]
    assert (rows.loc["all", "self_time"], rows.loc["counted", "unit"]) == (pytest.approx(0.3), "ticks")
