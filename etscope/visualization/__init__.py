"""Results in; text, figures, HTML and trace files out. matplotlib is imported when a plot is first asked for."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from etscope.visualization.converters.convert import convert
    from etscope.visualization.plots.bench import plot_bench
    from etscope.visualization.plots.diff import plot_diff
    from etscope.visualization.plots.history import plot_history
    from etscope.visualization.plots.icicle import plot_icicle
    from etscope.visualization.plots.layers import plot_layers
    from etscope.visualization.plots.memory import plot_memory
    from etscope.visualization.plots.numerics import plot_errors, plot_values
    from etscope.visualization.plots.roofline import plot_roofline
    from etscope.visualization.plots.runs import plot_distribution, plot_latency
    from etscope.visualization.plots.timeline import plot_timeline
    from etscope.visualization.plots.tradeoff import plot_tradeoff
    from etscope.visualization.report.writing import write_report

__all__ = [
    "convert", "plot_bench", "plot_diff", "plot_distribution", "plot_errors", "plot_history", "plot_icicle",
    "plot_latency", "plot_layers", "plot_memory", "plot_roofline", "plot_timeline", "plot_tradeoff", "plot_values",
    "write_report",
]  # fmt: skip
_MODULE_OF = {
    "convert": "converters.convert",
    "plot_bench": "plots.bench",
    "plot_diff": "plots.diff",
    "plot_distribution": "plots.runs",
    "plot_errors": "plots.numerics",
    "plot_history": "plots.history",
    "plot_icicle": "plots.icicle",
    "plot_latency": "plots.runs",
    "plot_layers": "plots.layers",
    "plot_memory": "plots.memory",
    "plot_roofline": "plots.roofline",
    "plot_timeline": "plots.timeline",
    "plot_tradeoff": "plots.tradeoff",
    "plot_values": "plots.numerics",
    "write_report": "report.writing",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
