import numpy as np

from etscope import Inspector
from etscope.visualization import plot_roofline
from tests.visualization import drawn


def test_each_layer_is_a_point_under_the_roof(steady):
    table = Inspector.open(steady).roofline()
    ax = drawn.draw(plot_roofline, table)
    points = np.concatenate([each.get_offsets() for each in ax.collections])
    assert sorted(points.tolist()) == sorted(table[["flops_per_byte", "gflops"]].to_numpy().tolist())
    (roof,) = ax.lines
    assert roof.get_ydata().max() == table["gflops"].max()
    assert (points[:, 1] <= 1.01 * np.interp(points[:, 0], *roof.get_data())).all()
    assert drawn.legend(ax)[:-1] == sorted(set(table["op"]))
    (named,) = ax.texts
    assert named.xy == tuple(table.set_index("module").loc[named.get_text(), ["flops_per_byte", "gflops"]])
