import pytest

from etscope import Inspector
from etscope.visualization import plot_distribution, plot_latency
from tests.stored import stored
from tests.visualization import drawn


def test_each_run_is_a_point_of_its_method():
    table = Inspector.open(stored("two_methods")).table("run")
    ax = drawn.draw(plot_latency, table)
    assert drawn.legend(ax) == ["first", "second"]
    for method, runs in table.groupby("method"):
        assert drawn.line(ax, method).get_xydata().tolist() == runs[["run", "total_time"]].to_numpy().tolist()
    assert ax.get_ylabel() == "latency (ms)"


def test_one_slow_run_makes_the_axis_logarithmic_and_leaves_the_trend_alone(steady):
    table = Inspector.open(steady).table("run")
    slowest_usual = table["total_time"].max()
    assert drawn.draw(plot_latency, table).get_yscale() == "linear"
    table.loc[10, "total_time"] *= 50
    ax = drawn.draw(plot_latency, table)
    assert ax.get_yscale() == "log"
    assert max(drawn.line(ax, "moving median").get_ydata()) <= slowest_usual


def test_the_histogram_counts_every_run_in_its_bin(steady):
    table = Inspector.open(steady).table("run")
    times = table["total_time"]
    ax = drawn.draw(plot_distribution, table)
    counts = [times.between(bar.get_x(), bar.get_x() + bar.get_width()).sum() for bar in ax.patches]
    assert [bar.get_height() for bar in ax.patches] == counts
    assert sum(counts) == 30
    assert [line.get_xdata()[0] for line in ax.lines] == pytest.approx([times.median(), times.quantile(0.9)])
    assert drawn.title(ax) == "Latency over 30 runs"
