"""The distances that `calculate_numeric_gap` knows by name."""

from typing import Any

from etscope.accuracy.measure import compare
from etscope.devtools.inspector.numerical_comparator.numerical_comparator_base import (
    IntermediateOutputMapping,
    NumericalComparatorBase,
)

__all__ = ["IntermediateOutputMapping", "L1Comparator", "MSEComparator", "NumericalComparatorBase", "SNRComparator"]


class L1Comparator(NumericalComparatorBase):
    """The sum of the absolute differences."""

    def element_compare(self, a: Any, b: Any) -> float:
        return compare(b, a).l1


class MSEComparator(NumericalComparatorBase):
    """The mean of the squared differences."""

    def element_compare(self, a: Any, b: Any) -> float:
        return compare(b, a).mse


class SNRComparator(NumericalComparatorBase):
    """The signal-to-noise ratio, in dB."""

    def element_compare(self, a: Any, b: Any) -> float:
        return compare(b, a).snr_db
