"""A bundle's test cases."""

from typing import Any

from etscope import bundled_program
from etscope.bundled_program import MethodTestSuite

__all__ = ["ConfigValue", "MethodInputType", "MethodOutputType", "MethodTestCase", "MethodTestSuite"]

# Scripts import these for their annotations.
ConfigValue = Any
MethodInputType = Any
MethodOutputType = Any


class MethodTestCase(bundled_program.MethodTestCase):
    """One call of a method. Its `inputs` and `expected_outputs` are flat lists.

    Args:
        inputs: Tensors, ints, floats and bools, which may be nested.
        expected_outputs: The same for what the call should return.
    """

    def __init__(self, inputs: Any, expected_outputs: Any = None) -> None:
        from etscope.runtime.signature import flatten

        outputs = [] if expected_outputs is None else flatten(expected_outputs)
        super().__init__(inputs=flatten(inputs), expected_outputs=outputs)
