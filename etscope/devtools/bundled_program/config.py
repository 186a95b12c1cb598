from typing import Any

from etscope import bundled_program
from etscope.bundled_program import MethodTestSuite

__all__ = ["ConfigValue", "MethodInputType", "MethodOutputType", "MethodTestCase", "MethodTestSuite"]
ConfigValue = MethodInputType = MethodOutputType = Any


class MethodTestCase(bundled_program.MethodTestCase):
    """Its `inputs` and `expected_outputs` are flat lists."""

    def __init__(self, inputs: Any, expected_outputs: Any = None) -> None:
        from etscope.runtime.signature import flatten

        super().__init__(flatten(inputs), [] if expected_outputs is None else flatten(expected_outputs))
