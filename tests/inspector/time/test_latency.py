import pytest

from etscope import Inspector
from tests.inspector.attribution.traces import Event, encoded, operator_run


def test_a_method_that_slows_with_each_run_shows_its_growth():
    runs = [operator_run(time=700 + 50 * number) for number in range(9)]
    row = Inspector.open(encoded(*runs)).table("method", unit="ns").iloc[0]
    assert row[["min", "total_time", "max"]].tolist() == [1000, 1200, 1400]
    assert row["growth_per_run"] == 50
    assert row["runs_per_second"] == pytest.approx(1e9 / 1200)


def test_a_few_runs_of_cycles_have_neither_growth_nor_a_rate():
    table = Inspector.open(encoded(operator_run(), operator_run()), ticks="cycles").table("method")
    assert table[["growth_per_run", "runs_per_second"]].isna().all(axis=None)


def test_warmup_drops_only_the_spans_inside_its_runs():
    outside = [Event("tokenize", 100, 400)]
    cold = [Event("sample", 1010, 1090), *operator_run()]
    warm = [Event("sample", 1010, 1030), *operator_run()]
    table = Inspector.open(encoded(outside, cold, warm)).table("span", warmup=1, unit="ns")
    assert table.set_index("name")["mean_time"].to_dict() == {"tokenize": 300, "sample": 20}
