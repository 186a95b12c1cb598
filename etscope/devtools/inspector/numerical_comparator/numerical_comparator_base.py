"""The base class of a script's own distance."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any

import pandas as pd

Handles = tuple[int, ...]
IntermediateOutputMapping = dict[tuple[Handles, Any], tuple[Handles, Any]]  # From the reference's to the runtime's.


@dataclass(frozen=True, eq=False, kw_only=True)
class _Gap:
    aot_debug_handle: Handles
    aot_ops: list[str]
    aot_intermediate_output: Any
    runtime_ops: list[str]
    runtime_debug_handle: Handles
    runtime_intermediate_output: Any
    gap: list[float]


class NumericalComparatorBase(ABC):
    """Subclass this and define `element_compare`, to give `calculate_numeric_gap` a distance of your own.

    Args:
        inspector: For `preprocessing` to consult; by default the one that asks for the gap.
    """

    inspector: Any = None  # For a subclass whose `__init__` does not call this one.

    def __init__(self, inspector: Any = None) -> None:
        self.inspector = inspector

    def preprocessing(self, mapping: IntermediateOutputMapping) -> IntermediateOutputMapping:
        """Override this to change the tensors before they are compared."""
        return mapping

    @abstractmethod
    def element_compare(self, a: Any, b: Any) -> float:
        """`a` is the reference's tensor, and `b` the runtime's."""

    def compare(
        self,
        mapping: IntermediateOutputMapping,
        aot_debug_handle_to_op_names: dict[Handles, list[str]],
        runtime_debug_handle_to_op_names: dict[Handles, list[str]],
    ) -> pd.DataFrame:
        """Return a table with a row for each pair of tensors, after `preprocessing`.

        Args:
            mapping: From the graph's (debug handles, tensor) to the run's.
            aot_debug_handle_to_op_names: The names of the graph's nodes.
            runtime_debug_handle_to_op_names: The names of the run's events.
        """
        rows = []
        for (graph_handles, reference), (run_handles, actual) in self.preprocessing(mapping).items():
            row = _Gap(
                aot_debug_handle=graph_handles,
                aot_ops=aot_debug_handle_to_op_names.get(graph_handles, []),
                aot_intermediate_output=reference,
                runtime_ops=runtime_debug_handle_to_op_names.get(run_handles, []),
                runtime_debug_handle=run_handles,
                runtime_intermediate_output=actual,
                gap=[self.element_compare(reference, actual)],
            )
            rows.append(vars(row))
        return pd.DataFrame(rows, columns=[column.name for column in fields(_Gap)])
