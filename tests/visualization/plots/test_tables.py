import pytest

from etscope import Inspector, UsageError
from etscope.visualization import plot_layers, plot_memory


def test_the_wrong_table_is_refused_with_the_call_for_the_right_one(steady):
    with pytest.raises(UsageError, match="Inspector.memory"):
        plot_memory(Inspector.open(steady).table())


def test_an_empty_table_is_refused(steady):
    with pytest.raises(UsageError, match="nothing to draw"):
        plot_layers(Inspector.open(steady).table().head(0))
