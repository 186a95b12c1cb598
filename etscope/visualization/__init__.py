"""Tables in; figures, HTML and trace files out. matplotlib is imported when a plot is first asked for."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from etscope.visualization.converters import convert
    from etscope.visualization.plots.memory import plot_memory
    from etscope.visualization.plots.numerics import plot_errors, plot_values
    from etscope.visualization.plots.runs import plot_diff, plot_distribution, plot_latency
    from etscope.visualization.plots.time import plot_icicle, plot_layers, plot_roofline, plot_timeline
    from etscope.visualization.report.writing import write_report

__all__ = [
    "convert", "plot_diff", "plot_distribution", "plot_errors", "plot_icicle", "plot_latency", "plot_layers",
    "plot_memory", "plot_roofline", "plot_timeline", "plot_values", "write_report",
]  # fmt: skip
_HOMES = {
    "converters": ["convert"],
    "plots.memory": ["plot_memory"],
    "plots.numerics": ["plot_errors", "plot_values"],
    "plots.runs": ["plot_diff", "plot_distribution", "plot_latency"],
    "plots.time": ["plot_icicle", "plot_layers", "plot_roofline", "plot_timeline"],
    "report.writing": ["write_report"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
