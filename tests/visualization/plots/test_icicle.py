import pytest

from etscope import Inspector, UsageError
from etscope.visualization import plot_icicle
from tests.visualization import drawn


def test_each_module_is_a_box_as_wide_as_its_time_under_its_parent(steady):
    table = Inspector.open(steady).table("module")
    modules = table.dropna(subset="module").set_index("module")
    ax = drawn.draw(plot_icicle, table)
    boxes = drawn.boxes(*ax.collections)
    assert sorted(boxes[:, 2]) == pytest.approx(sorted(table["typical_total_time"]))
    for left, depth, width, _ in boxes[boxes[:, 1] > 0]:
        above = boxes[boxes[:, 1] == depth - 1]
        assert any(start <= left and left + width <= start + length + 1e-9 for start, _, length, _ in above)
    assert f"stages.1 {modules.loc['stages.1', 'typical_total_time'] / table['typical_time'].sum():.0%}" in drawn.texts(
        ax
    )
    assert drawn.title(ax) == "Modules of forward"


def test_it_needs_modules(steady):
    with pytest.raises(UsageError, match="ETRecord"):
        plot_icicle(Inspector.open(steady / "trace.etdp").table().assign(typical_total_time=1.0))
