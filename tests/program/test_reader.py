"""Programs that real ExecuTorch wrote."""

import pytest

from etscope import FormatError
from etscope.program.model import JumpIfFalse, KernelCall
from etscope.program.reader import read_program
from etscope.program.writer import encode_program
from tests.stored import stored


def program_of(name):
    return read_program(stored(name) / "model.pte")


def test_methods_have_their_models_signatures():
    signatures = {
        name: [method.describe(index) for index in (*method.inputs, *method.outputs)]
        for name, method in program_of("two_methods").methods.items()
    }
    assert signatures == {"first": ["float32[2,8]", "float32[2,4]"], "second": ["float32[2,4]", "float32[2,2]"]}


def test_a_dynamic_size_is_its_bound():
    method = program_of("dynamic").methods["forward"]
    assert method.describe(method.inputs[0]) == "float32[6,8]*"


def test_a_linear_layer_is_its_kernels():
    calls = program_of("two_methods").methods["first"].instructions
    assert [call.full_name for call in calls] == ["aten::permute_copy.out", "aten::addmm.out", "aten::tanh.out"]


@pytest.mark.parametrize("name", ["conv", "conv_xnnpack", "stateful", "external"])
def test_every_byte_has_a_purpose(name):
    sizes = program_of(name).sizes
    assert sum(sizes.values()) == (stored(name) / "model.pte").stat().st_size
    assert min(sizes.values()) > 0


def fields(part):
    """Without the table that it was read from, which says where in its file the data lay."""
    return vars(part) | {"table": None}


def contents(method):
    values = [fields(value) if hasattr(value, "placement") else value for value in method.values]
    delegates = [fields(delegate) for delegate in method.delegates]
    return values, method.inputs, method.outputs, method.instructions, delegates, method.arena_sizes


@pytest.mark.parametrize("name", ["conv_xnnpack", "branch", "loop", "stateful", "channels_last", "external"])
def test_a_program_that_is_written_again_is_the_same(name):
    original = program_of(name)
    again = read_program(b"".join(encode_program(original)))
    assert contents(again.methods["forward"]) == contents(original.methods["forward"])
    assert again.named_data == original.named_data


@pytest.mark.parametrize("instruction", [KernelCall("aten::abs", "out", (9999,)), JumpIfFalse(0, 9999)])
def test_an_index_that_points_at_nothing_is_refused(instruction):
    program = program_of("nan")
    program.methods["forward"].instructions.append(instruction)
    with pytest.raises(FormatError, match="damaged"):
        read_program(b"".join(encode_program(program)))


def test_a_program_without_the_end_of_its_weights_is_refused():
    data = (stored("conv") / "model.pte").read_bytes()
    with pytest.raises(FormatError, match="cut short"):
        read_program(data[:-100])
