"""What the caller asks of `numerics`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

Metrics = Mapping[str, Callable[[Any, Any], float]]


@dataclass(frozen=True, kw_only=True)
class Request:
    run: int | None = None
    method: str | None = None
    inputs: Any = None  # Whatever `read_calls` takes.
    outputs: Any = None
    min_snr_db: float | Mapping[str, float] | None = None
    metrics: Metrics = field(default_factory=dict)
    reset_state: bool = False  # The run began from the initial state, whatever came before it.
    sampled: str | None = None  # A value to keep a sample of, besides the outputs and those that fail.

    @property
    def is_for_all_runs(self) -> bool:
        return self.method is None and self.run is None

    def metrics_of(self, actual: Any, reference: Any) -> dict[str, float]:
        """Apply the caller's metrics to copies of two tensors, since a metric may change its arguments."""
        return {name: float(metric(actual.clone(), reference.clone())) for name, metric in self.metrics.items()}
