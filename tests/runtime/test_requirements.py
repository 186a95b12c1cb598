"""What a program needs and the runtime lacks."""

import pytest

from etscope import ExecutionError, runtime
from etscope.program.model import KernelCall
from etscope.program.reader import read_program
from etscope.program.writer import encode_program
from tests.stored import stored

pytestmark = pytest.mark.torch


@pytest.fixture
def foreign(tmp_path):
    """A program with a backend and two operators that nobody has."""
    program = read_program(stored("conv_xnnpack") / "model.pte")
    method = program.methods["forward"]
    method.delegates[0].backend = "NpuBackend"
    method.instructions += [KernelCall("vendor::blur", "out", (0,)), KernelCall("aten::no_such_op", "out", (0,))]
    path = tmp_path / "foreign.pte"
    path.write_bytes(b"".join(encode_program(program)))
    return path


def test_everything_missing_is_reported_at_once(foreign):
    with pytest.raises(ExecutionError, match="NpuBackend.*vendor::blur.out, aten::no_such_op.out") as caught:
        runtime.load(foreign).load_method()
    assert caught.value.remedy.count("`extensions=`") == 2
    assert "--import" not in caught.value.remedy


def test_a_command_points_to_its_own_flag(cli, foreign, tmp_path):
    said = cli("run", foreign, "-o", tmp_path / "out", status=2).err
    assert "a backend of your own with --import MODULE" in said
    assert "your operators with --import MODULE" in said


def test_missing_weights_are_named():
    with pytest.raises(ExecutionError, match=r"steps.0.weight, .* and 1 more. Pass .* with `data=`"):
        runtime.load(stored("external") / "model.pte").load_method()
