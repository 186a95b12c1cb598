import numpy as np
import pytest

from etscope.inspector.time.statistics import QUANTILES, statistics_by_group


@pytest.mark.parametrize("groups, largest", [(9, 10**9), (70_000, 10**9), (70_000, 10**15)])
def test_each_groups_figures_are_numpys(groups, largest):
    random = np.random.default_rng(0)
    used = [0, 3, groups - 1]
    group = random.choice(used, 200)
    values = random.integers(-largest // 10, largest, 200)
    statistics = statistics_by_group(group, values, groups)
    assert np.flatnonzero(statistics.counts).tolist() == used
    for number in used:
        own = values[group == number]
        expected = {name: np.quantile(own, quantile) for name, quantile in QUANTILES.items()}
        assert statistics.sums[number] == pytest.approx(own.sum())
        assert statistics.quantiles_of(number, 1) == pytest.approx(expected)
