import numpy as np
import pytest

from etscope import Inspector
from etscope.visualization import plot_timeline
from tests.visualization import drawn


def test_kernels_and_their_modules_lie_where_they_ran(steady):
    table = Inspector.open(steady).timeline(7)
    kernels = table[table["level"] == "kernel"]
    ax = drawn.draw(plot_timeline, table)
    boxes = drawn.boxes(*ax.collections)
    lane_of = np.array(drawn.row_names(ax))[boxes[:, 1].round().astype(int)]

    in_delegates = np.array(sorted(boxes[lane_of == "in delegates"].tolist()))
    assert in_delegates[:, 0] == pytest.approx(kernels["start"].to_numpy())
    assert in_delegates[:, 2] == pytest.approx(kernels["duration"].to_numpy())
    first_of_stages = kernels[kernels["module"].fillna("").str.startswith("stages.")]["start"].min()
    assert pytest.approx(first_of_stages) in boxes[lane_of == "module depth 1"][:, 0].tolist()
    assert "stages" in drawn.texts(ax)
    assert ax.get_xlim() == pytest.approx((0, table["duration"].max()))
    assert drawn.title(ax) == "Run 7 of forward"
