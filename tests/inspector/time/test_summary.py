import pytest

from etscope.extensions.extensions import Extensions
from etscope.inspector.opening import open_profile
from etscope.inspector.time.summary import summarise
from etscope.support.results import plain
from tests.inspector.attribution.traces import NPU_RUN, NpuEvents, encoded, operator_run
from tests.stored import stored


def test_shares_say_where_the_time_went():
    (method,) = summarise(open_profile(encoded(operator_run(time=700))), unit="ns").methods
    assert method.latency.total_time == 1000
    assert plain(method.shares) == pytest.approx({"delegated": 0, "operators": 0.7, "framework": 0.3})


def test_the_layers_hold_all_the_time_costliest_first():
    (method,) = summarise(open_profile(stored("conv_xnnpack")), top=1000).methods
    (host,) = method.clocks
    times = [layer.self_time for layer in host.layers]
    assert sum(times) == pytest.approx(method.latency.total_time)
    assert times == sorted(times, reverse=True)
    assert method.backends == ["XnnpackBackend"]


def test_an_accelerators_layers_come_before_the_wait_for_it():
    profile = open_profile(encoded(NPU_RUN), extensions=Extensions(backends=[NpuEvents]))
    (method,) = summarise(profile, top=3).methods
    assert [[layer.ops or layer.layer for layer in clock.layers] for clock in method.clocks] == [
        ["gemm", "pool"],
        ["(delegate calls)", "(framework)"],
    ]
