"""Traces constructed as the backend's source writes them."""

import pytest

from etscope import Inspector
from tests.backends.devices import opened
from tests.constructed import delegated, one_delegate_call, serialized

pytestmark = pytest.mark.torch


def run(timer=5000, codes=(b"\x07", b"\x21", b"\x07", b"\0")):
    """The timer has 32 bits, and may happen to lie within the call's span. The dump's end has the host's wait in it."""
    spans = [(0, 600), (600, 700), (700, 1000)]
    times = [((timer + start) % 2**32, (timer + end) % 2**32) for start, end in spans]
    times.append((times[-1][1], times[-1][1] + 1_900_000))
    return one_delegate_call([delegated(number, *times[number], code) for number, code in enumerate(codes)])


@pytest.mark.parametrize("timer", [5000, 3 * 10**9, 2**32 - 650])
def test_kernels_are_on_the_npus_timer_and_the_dump_is_none_of_them(tmp_path, timer):
    inspector, rows = opened(tmp_path, "NeutronBackend", {0: [1, 2], 1: [], 2: [3], 3: []}, run(timer), run(timer))
    fields = ["module", "fused", "self_time", "share", "clock", "unit", "function_code", "attribution"]
    assert rows.loc["Neutron kernel 0", fields].tolist() == [
        "steps.0",
        "tanh",
        600,
        0.6,
        "neutron",
        "ticks",
        "7",
        "inferred",
    ]
    assert rows.loc["Neutron kernel 1", ["self_time", "attribution"]].tolist() == [100, "none"]
    assert rows.loc["Profiling dump", "role"] == "profiling"
    assert rows.loc["DELEGATE_CALL", ["self_time", "unit"]].tolist() == [2_000_000, "ticks"]
    assert inspector.table("op").query("clock == 'neutron'")["self_time"].sum() == 1000
    assert "dumps its profile" in " ".join(inspector.notes)


def test_a_trace_alone_is_known_by_its_function_codes():
    def backends(events):
        return set(Inspector.open(serialized(events)).table()["backend"].dropna())

    assert backends(run()) == {"NeutronBackend"}
    assert backends(run(codes=[b"\x07"] * 4)) == backends(run(codes=[b""] * 4)) == {"unknown delegate"}


def test_the_hosts_rate_does_not_convert_the_npus_ticks():
    rows = Inspector.open(serialized(run()), clock_hz=200e6).table().set_index("name")
    assert rows.loc[["DELEGATE_CALL", "Neutron kernel 0"], ["self_time", "unit"]].values.tolist() == [
        [10, "ms"],
        [600, "ticks"],
    ]
