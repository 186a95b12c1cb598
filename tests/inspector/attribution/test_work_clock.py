"""Which clock leads, and which delegate calls are opaque."""

import pytest

from etscope.extensions.extensions import Extensions
from etscope.inspector.opening import open_profile
from tests.inspector.attribution.traces import Event, NpuEvents, delegate_run, encoded, kernel
from tests.stored import device, stored


def opened(*runs):
    return open_profile(encoded(*runs), extensions=Extensions(backends=[NpuEvents]))


def clocks_of(profile):
    (method,) = profile.timings.methods
    return profile.clocks.of(method)


def call_then_operator(call_time, operator_time, cycles=3000):
    middle = 1000 + call_time
    end = middle + operator_time
    return [
        kernel("npu:gemm", 0, cycles),
        kernel("npu:pool", 0, cycles),
        Event("DELEGATE_CALL", 1000, middle),
        Event("native_call_atan.out", middle, end, instruction=1),
        Event("OPERATOR_CALL", middle, end, instruction=1),
        Event("Method::execute", 1000, end),
    ]


@pytest.mark.parametrize(
    "folder, clocks",
    [
        (device("vulkan-block"), ["gpu", "cpu"]),
        (device("qnn-cnn"), ["qnn cycles", "cpu"]),
        (device("openvino-block"), ["cpu"]),
        (stored("conv_xnnpack"), ["cpu"]),
    ],
)
def test_real_captures_lead_with_their_kernels_even_with_a_trace_alone(folder, clocks):
    assert clocks_of(open_profile(folder)) == clocks
    assert clocks_of(open_profile(folder / "trace.etdp")) == clocks


def test_the_host_leads_if_most_of_the_run_fell_back():
    assert clocks_of(opened(call_then_operator(6000, 4000))) == ["npu", "cpu"]
    assert clocks_of(opened(call_then_operator(4000, 6000))) == ["cpu", "npu"]


def test_one_cold_run_does_not_decide():
    usual = call_then_operator(1000, 9000)
    assert clocks_of(opened(call_then_operator(10**6, 9000), usual, usual)) == ["cpu", "npu"]


def test_a_clock_that_counted_nothing_holds_no_work():
    assert clocks_of(opened(call_then_operator(9000, 1000, cycles=0))) == ["cpu", "npu"]


def test_kernels_lead_if_the_host_timed_only_whole_runs():
    run = [kernel("npu:gemm", 0, 3000), kernel("npu:pool", 0, 1000), Event("Method::execute", 500, 9500)]
    assert clocks_of(opened(run)) == ["npu", "cpu"]


def test_a_call_that_logs_only_its_total_is_opaque():
    profile = opened(delegate_run(kernel("Accelerator (execute) time (cycles)", 0, 5000)))
    assert clocks_of(profile) == ["cpu", "qnn cycles"]
    assert [site.name for site in profile.timings.sites if site.is_opaque] == ["DELEGATE_CALL"]
