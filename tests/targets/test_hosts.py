"""What differs between the computers that etscope runs on. macOS and Windows are stand-ins."""

import pytest

from tests import processes

CAN_TRACE = """
import sys
from etscope.targets.executorch.imports import can_trace
sys.path[:] = sys.argv[1:] or sys.path
print(can_trace(), "executorch" in sys.modules or "torch" in sys.modules)
"""


@pytest.mark.torch
def test_the_installed_wheel_can_trace_and_is_not_imported_to_find_out():
    assert processes.python(CAN_TRACE).stdout == "True False\n"


@pytest.mark.parametrize(
    "name, content, expected",
    [
        ("other/lib/libexecutorch.so", b"\0OPERATOR_CALL\0", False),
        ("executorch/lib/executorch.dll", b"\0DELEGATE_CALL index %u\0", False),
        ("executorch/lib/libexecutorch.dylib", b"\0OPERATOR_CALL\0", True),
        ("executorch/extension/pybindings/_portable_lib.cpython-311-darwin.so", b"\0OPERATOR_CALL\0", True),
    ],
)
def test_only_a_runtime_with_the_tracers_events_can_trace(tmp_path, name, content, expected):
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_bytes(content)
    assert processes.python(CAN_TRACE, tmp_path).stdout == f"{expected} False\n"
