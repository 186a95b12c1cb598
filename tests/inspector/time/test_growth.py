import numpy as np
import pytest

from etscope.inspector.time.growth import steady_growth


def noise(seed, count):
    return 10 + np.random.default_rng(seed).exponential(0.05, count)


@pytest.mark.parametrize("count", [12, 20, 500])
def test_one_stall_anywhere_leaves_the_slope_alone(count):
    positions = np.arange(count)
    for stalled in (0, count // 2, count - 1):
        times = noise(stalled, count) + 0.2 * positions
        times[stalled] += 500
        assert steady_growth(positions, times).per_position == pytest.approx(0.2, rel=0.05)


def test_noise_is_seldom_called_growth():
    assert sum(steady_growth(np.arange(24), noise(seed, 24)) is not None for seed in range(200)) <= 1


@pytest.mark.parametrize("times", [np.repeat([10, 20], 50), np.linspace(20, 10, 100)], ids=["throttled", "warming"])
def test_a_machine_that_changes_speed_is_no_growth(times):
    assert steady_growth(np.arange(100), times + noise(0, 100)) is None


def test_a_few_positions_support_nothing():
    positions = np.tile(np.arange(5), 20)
    assert steady_growth(positions, 10.0 + positions) is None
