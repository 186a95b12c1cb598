from dataclasses import replace

import pytest

from etscope import Inspector
from etscope.inspector.opening import open_profile
from etscope.inspector.time.roofline import work_of
from tests.stored import stored


def test_a_convolutions_work_comes_from_its_shapes():
    row = Inspector.open(stored("conv")).roofline().set_index("module").loc["entry"]
    assert row["flops"] == 2 * (12 * 16 * 16) * (3 * 3 * 3)  # Conv2d(3, 12, 3) on 16 by 16.
    assert row["gflops"] == pytest.approx(row["flops"] / (row["self_time"] / 1e3) / 1e9)


def test_a_users_op_is_not_taken_for_atens():
    site = next(site for site in open_profile(stored("chain")).timings.sites if site.op == "addmm")
    assert work_of(site) is not None
    assert work_of(replace(site, namespace="mylib")) is None


def test_cycles_give_no_speed():
    table = Inspector.open(stored("conv"), ticks="cycles").roofline()
    assert table.empty
    assert "a time in seconds" in table.attrs["notes"][0]
