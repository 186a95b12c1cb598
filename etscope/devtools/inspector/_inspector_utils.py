"""`TimeScale` and `compare_results`, in the module where ExecuTorch has them."""

from collections.abc import Sequence
from enum import Enum
from typing import Any

from etscope.errors import UsageError

_METRICS = {"snr": "snr_db", "mse": "mse", "cosine_similarity": "cosine"}  # ExecuTorch's names, and etscope's.


class TimeScale(Enum):
    NS = "ns"
    US = "us"
    MS = "ms"
    S = "s"
    CYCLES = "cycles"


def compare_results(
    reference_output: Sequence[Any], run_output: Sequence[Any], metrics: list[str] | None = None, plot: bool = False
) -> dict[str, list[float | None]]:
    """Print each metric for each output, and return them. An output that is no tensor gets None.

    Args:
        reference_output: The outputs that were expected.
        run_output: The outputs of the run.
        metrics: Some of "snr", "mse" and "cosine_similarity"; by default all.
        plot: Show a bar chart of each metric, and print nothing.
    """
    if reference_output is None or run_output is None:
        remedy = "It needs a debug buffer, and a record that was made with a bundled program."
        raise UsageError("compare_results", "one side has no outputs", remedy)
    errors = [_compare(actual, reference) for actual, reference in zip(run_output, reference_output, strict=False)]
    show = _plot_metric if plot else _print_metric
    results = {}
    for name, field in _METRICS.items():
        if metrics is None or name in metrics:
            results[name] = [None if error is None else getattr(error, field) for error in errors]
            show(name, results[name])
    return results


def _compare(actual: Any, reference: Any) -> Any:
    import torch

    from etscope.accuracy.measure import compare

    if isinstance(actual, torch.Tensor) and isinstance(reference, torch.Tensor):
        return compare(actual, reference)
    return None


def _print_metric(name: str, values: list[float | None]) -> None:
    texts = ["none" if value is None else f"{value:.5g}" for value in values]
    print(f"{name}: {', '.join(texts)}")


def _plot_metric(name: str, values: list[float | None]) -> None:
    from matplotlib import pyplot

    _, axes = pyplot.subplots()
    axes.bar(range(len(values)), [value or 0 for value in values])
    axes.set(xlabel="output", ylabel=name, xticks=range(len(values)))
    pyplot.show()
