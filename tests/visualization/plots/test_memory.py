import numpy as np
import pytest
from matplotlib.colors import to_hex

from etscope import Inspector
from etscope.support.wording import byte_size
from etscope.visualization import plot_memory
from etscope.visualization.plots import style
from tests.stored import stored
from tests.visualization import drawn


def test_each_tensor_is_a_box_over_its_lifetime_at_its_offset():
    table = Inspector.open(stored("conv")).memory().sort_values("at_peak", kind="stable")  # As they are drawn.
    (arena,) = table.attrs["arenas"]
    ax = drawn.draw(plot_memory, table)
    (tensors,) = ax.collections
    left, middle, width, height = drawn.boxes(tensors).T
    assert ax.get_ylabel() == "offset in the arena (kB)"
    assert left.tolist() == table["first_instruction"].tolist()
    assert (left + width - 1).tolist() == table["last_instruction"].tolist()
    assert 1000 * height == pytest.approx(table["bytes"].tolist())
    assert np.round(1000 * (middle - height / 2)).tolist() == table["offset"].tolist()
    assert [to_hex(colour).upper() == style.ORANGE for colour in tensors.get_facecolors()] == table["at_peak"].tolist()
    assert ax.lines[0].get_xdata()[0] == arena["peak_instruction"] + 0.5
    assert f"forward: {byte_size(arena['bytes'])} planned, {byte_size(arena['peak_bytes'])} alive" in drawn.title(ax)
