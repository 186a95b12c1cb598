"""A program with its test suites, in memory."""

from collections.abc import Sequence
from typing import Any

from etscope.devtools.bundled_program import serialize
from etscope.errors import UsageError


class BundledProgram:
    """A program and its test suites, which are checked against it now.

    Args:
        executorch_program: Anything with a `.buffer`; or None, to give `pte_file_path`.
        method_test_suites: One for each method to test.
        pte_file_path: The program's file.
    """

    def __init__(
        self, executorch_program: Any, method_test_suites: Sequence[Any], pte_file_path: str | None = None
    ) -> None:
        from etscope.bundled_program.building import encode_bundle

        if (executorch_program is None) == (pte_file_path is None):
            raise UsageError(
                "BundledProgram", "it needs exactly one program", "Pass either executorch_program or pte_file_path."
            )
        self.executorch_program = executorch_program
        self.method_test_suites = sorted(method_test_suites, key=lambda suite: suite.method_name)
        self._pte_file_path = pte_file_path
        encode_bundle(executorch_program or pte_file_path, self.method_test_suites)  # Raises if a case does not fit.

    def serialize_to_schema(self) -> Any:
        """Return the bundle as plain objects, with the attribute names of the format's tables."""
        flatbuffer = serialize.serialize_from_bundled_program_to_flatbuffer(self)
        return serialize.deserialize_from_flatbuffer_to_bundled_program(flatbuffer)
