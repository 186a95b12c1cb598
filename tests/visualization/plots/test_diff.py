import etscope
from etscope.visualization import plot_diff
from tests.retiming import retimed, slowing
from tests.stored import stored
from tests.visualization import drawn


def test_the_layers_that_moved_most_have_a_bar_before_and_after(tmp_path):
    base = retimed(stored("conv"), tmp_path / "base", seed=1)
    new = retimed(stored("conv"), tmp_path / "new", seed=2, slower=slowing("addmm", 4))
    table = etscope.diff(base, new).rows
    slower = table.iloc[0]
    ax = drawn.draw(plot_diff, table, top=3)
    before, after = drawn.bars(ax)
    assert len(before) == len(after) == 3
    assert before[0].get_width() == slower["base_time"]
    assert after[0].get_width() == slower["new_time"]
    assert drawn.row_names(ax)[0] == f"{slower['module']} [addmm]"
    assert drawn.texts(ax)[0] == f"{slower['ratio'] - 1:+.0%} regression"
    assert drawn.legend(ax) == ["before", "after", "after, slower"]
    assert drawn.title(ax) == "Before and after: regression"
