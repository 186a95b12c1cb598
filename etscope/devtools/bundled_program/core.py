from collections.abc import Sequence
from typing import Any

from etscope.errors import UsageError


class BundledProgram:
    """A program (anything with a `.buffer`, or a path) and its test suites, which are checked against it now."""

    def __init__(
        self, executorch_program: Any, method_test_suites: Sequence[Any], pte_file_path: str | None = None
    ) -> None:
        from etscope.bundled_program.building import encode_bundle

        if (executorch_program is None) == (pte_file_path is None):
            raise UsageError(
                "BundledProgram", "it needs exactly one program", "Pass either executorch_program or pte_file_path."
            )
        self.executorch_program, self._pte_file_path = executorch_program, pte_file_path
        self.method_test_suites = sorted(method_test_suites, key=lambda suite: suite.method_name)
        encode_bundle(executorch_program or pte_file_path, self.method_test_suites)
