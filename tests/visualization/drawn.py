"""Read back what matplotlib was asked to draw."""

import numpy as np
from matplotlib.container import BarContainer
from matplotlib.figure import Figure


def draw(plot, table, **options):
    """The Axes, once laid out, which is when a label that is a broken formula would raise."""
    ax = Figure(figsize=(10, 5)).subplots()
    assert plot(table, ax, **options) is ax
    ax.figure.draw_without_rendering()
    return ax


def title(ax):
    return ax.get_title(loc="left")


def texts(ax):
    return [text.get_text() for text in ax.texts]


def row_names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def line(ax, label):
    (found,) = [each for each in ax.lines if each.get_label() == label]
    return found


def boxes(*collections):
    """A row for each: its left, the middle of its height, its width and its height."""
    extents = [path.get_extents() for collection in collections for path in collection.get_paths()]
    return np.array([(box.x0, box.y0 + box.height / 2, box.width, box.height) for box in extents])


def bars(ax):
    """Each set of bars, without their intervals."""
    return [container for container in ax.containers if isinstance(container, BarContainer)]
