"""Traces constructed as the backend's source writes them."""

import pytest

from etscope import Inspector
from tests.constructed import one_delegate_call, own, serialized

pytestmark = pytest.mark.torch


def test_an_ethos_u_trace_counts_cycles():
    inspector = Inspector.open(serialized(one_delegate_call([own("+EthosUBackend::execute()NPU", 0, 2000, 1_002_000)])))
    assert inspector.table("span")[["mean_time", "unit"]].values.tolist() == [[1e6, "cycles"]] and set(
        inspector.table()["unit"]
    ) == {"cycles"}
