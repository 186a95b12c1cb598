from abc import ABC, abstractmethod
from typing import Any

import pandas as pd

Handles = tuple[int, ...]
IntermediateOutputMapping = dict[tuple[Handles, Any], tuple[Handles, Any]]  # From the reference's to the runtime's.


class NumericalComparatorBase(ABC):
    inspector: Any = None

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
        columns = (
            "aot_debug_handle aot_ops aot_intermediate_output runtime_ops "
            "runtime_debug_handle runtime_intermediate_output gap"
        )
        rows = [
            (
                ours,
                aot_debug_handle_to_op_names.get(ours, []),
                a,
                runtime_debug_handle_to_op_names.get(theirs, []),
                theirs,
                b,
                [self.element_compare(a, b)],
            )
            for (ours, a), (theirs, b) in self.preprocessing(mapping).items()
        ]
        return pd.DataFrame([dict(zip(columns.split(), row, strict=True)) for row in rows], columns=columns.split())
