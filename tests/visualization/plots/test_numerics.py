import numpy as np
import pandas as pd

from etscope.visualization import plot_errors, plot_values
from tests.visualization import drawn


def test_errors_are_drawn_in_order_and_the_first_divergence_is_named():
    table = pd.DataFrame(
        {
            "module": ["stem", "block", "head"],
            "op": ["convolution", "linear", "softmax"],
            "snr_db": [np.inf, 20.0, -np.inf],
            "local_snr_db": [np.inf, 21.0, 5.0],
            "threshold_db": [70.0, 70.0, 30.0],
            "status": ["match", "diverged", "diverged"],
        }
    )
    table.attrs["verdict"] = "diverged"
    ax = drawn.draw(plot_errors, table)
    assert drawn.line(ax, "accumulated").get_ydata().tolist() == [170, 20, -10]
    assert drawn.line(ax, "the op's own").get_ydata().tolist() == [170, 21, 5]
    assert drawn.line(ax, "threshold").get_ydata().tolist() == [70, 70, 30]
    assert drawn.line(ax, "diverged").get_xydata().tolist() == [[1, 21], [2, 5]]
    assert drawn.texts(ax) == ["block [linear]"]
    assert drawn.title(ax) == "Error by layer: diverged"


def test_values_that_are_not_finite_are_counted_and_not_drawn():
    table = pd.DataFrame({"reference": [1.0, 2.0, 3.0], "runtime": [1.5, np.nan, 2.5]})
    table.attrs["row"] = {"module": "head", "op": "linear"}
    ax = drawn.draw(plot_values, table)
    assert drawn.line(ax, "2 elements").get_xydata().tolist() == [[1, 1.5], [3, 2.5]]
    assert drawn.legend(ax) == ["equal", "2 elements", "1 not finite"]
    assert drawn.title(ax) == "Runtime against reference: head [linear]"
