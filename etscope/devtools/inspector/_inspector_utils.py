from collections.abc import Sequence
from enum import Enum
from typing import Any

from etscope.errors import UsageError

_METRICS = {"snr": "snr_db", "mse": "mse", "cosine_similarity": "cosine"}


class TimeScale(Enum):
    NS = "ns"
    US = "us"
    MS = "ms"
    S = "s"
    CYCLES = "cycles"


def compare_results(
    reference_output: Sequence[Any], run_output: Sequence[Any], metrics: list[str] | None = None, plot: bool = False
) -> dict[str, list[float | None]]:
    """Print, or plot, each metric for each output, and return them. An output that is no tensor gets None."""
    import torch

    from etscope.inspector.numerics.metrics import compare

    if reference_output is None or run_output is None:
        raise UsageError(
            "compare_results",
            "one side has no outputs",
            "It needs a debug buffer, and a record that was made with a bundled program.",
        )
    pairs = zip(run_output, reference_output, strict=False)
    found = [
        compare(ours, theirs) if isinstance(ours, torch.Tensor) and isinstance(theirs, torch.Tensor) else None
        for ours, theirs in pairs
    ]
    results = {
        name: [getattr(each, field, None) for each in found]
        for name, field in _METRICS.items()
        if metrics is None or name in metrics
    }
    for name, values in results.items():
        if plot:
            from matplotlib import pyplot

            ax = pyplot.subplots()[1]
            ax.bar(range(len(values)), [value or 0 for value in values])
            ax.set(xlabel="output", ylabel=name, xticks=range(len(values)))
            pyplot.show()
        else:
            print(f"{name}: {', '.join('none' if value is None else f'{value:.5g}' for value in values)}")
    return results
