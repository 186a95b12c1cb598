import pytest
from matplotlib.colors import to_hex

from etscope import Inspector
from etscope.visualization import plot_layers
from etscope.visualization.plots import style
from tests.stored import stored
from tests.visualization import drawn


def test_each_bar_is_a_costly_event(steady):
    table = Inspector.open(steady).table()
    costliest = table.nlargest(5, "typical_time")
    ax = drawn.draw(plot_layers, table, top=5)
    assert [bar.get_width() for bar in ax.patches] == costliest["typical_time"].tolist()
    assert [to_hex(bar.get_facecolor()).upper() for bar in ax.patches] == [style.KINDS["kernel"]] * 5
    assert drawn.texts(ax) == [f"{share:.1%}" for share in costliest["typical_share"]]
    assert drawn.row_names(ax) == [f"{row.module} [{row.op}]" for row in costliest.itertuples()]
    assert drawn.legend(ax) == ["kernel"]
    assert drawn.title(ax) == f"Top 5 of {len(table)} in forward: {costliest['typical_share'].sum():.0%} of the time"
    assert ax.get_xlabel() == "self time in a typical run (ms)"


def test_a_name_like_a_formula_stays_text():
    table = Inspector.open(stored("chain")).table("module").replace({"steps.0": r"$\nope{$"})
    ax = drawn.draw(plot_layers, table, top=99)
    assert [bar.get_width() for bar in ax.patches] == sorted(
        (time for time in table["typical_time"] if time > 0), reverse=True
    )
    assert r"\$\nope{\$" in drawn.row_names(ax)


def test_only_the_costliest_method_is_drawn():
    table = Inspector.open(stored("two_methods")).table("op")
    totals = table.groupby("method")["typical_time"].sum()
    ax = drawn.draw(plot_layers, table)
    assert f" in {totals.idxmax()}: " in drawn.title(ax)
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(totals.max())
