import pytest

from etscope import Inspector
from tests.constructed import own, serialized

pytestmark = pytest.mark.torch


def test_a_32_bit_clock_wraps():
    top = 1 << 32
    run = [
        own("native_call_add.out", 0, top - 100, 50),
        own("OPERATOR_CALL", 0, top - 110, 60),
        own("Method::execute", 0, top - 120, 80),
    ]
    assert Inspector.open(serialized(run), ticks="cycles").table()["self_time"].tolist() == [150, 30, 20]
    third = 3 * 10**9
    long_run = [
        *(own("OPERATOR_CALL", n, n * third % top, (n + 1) * third % top) for n in range(3)),
        own("Method::execute", 0, 0, 3 * third % top + 5),
    ]
    assert Inspector.open(serialized(long_run), ticks="cycles").table("run")["total_time"].item() == 3 * third + 5
