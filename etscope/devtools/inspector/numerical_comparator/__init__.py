from typing import Any

from etscope.devtools.inspector.numerical_comparator.numerical_comparator_base import (
    IntermediateOutputMapping,
    NumericalComparatorBase,
)
from etscope.inspector.numerics.metrics import compare

__all__ = ["IntermediateOutputMapping", "L1Comparator", "MSEComparator", "NumericalComparatorBase", "SNRComparator"]


class L1Comparator(NumericalComparatorBase):
    def element_compare(self, a: Any, b: Any) -> float:
        return compare(b, a).l1


class MSEComparator(NumericalComparatorBase):
    def element_compare(self, a: Any, b: Any) -> float:
        return compare(b, a).mse


class SNRComparator(NumericalComparatorBase):
    def element_compare(self, a: Any, b: Any) -> float:
        return compare(b, a).snr_db
