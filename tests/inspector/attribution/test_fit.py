"""A record beside a program, with no trace to help."""

import itertools
from dataclasses import replace

import pytest

from etscope import Inspector, MismatchError
from etscope.program.model import DelegateCall
from etscope.program.reader import read_program
from etscope.program.writer import encode_program
from etscope.tensors.dtypes import BY_NAME
from tests.stored import DATA, stored

RECORDED = sorted(path.parent.name for path in DATA.glob("captures/*/model.etrecord"))


def joined(program, record):
    return Inspector.open(program, etrecord=stored(record) / "model.etrecord")


def test_each_record_fits_its_own_program_and_no_other():
    accepted = set()
    for program, record in itertools.product(RECORDED, repeat=2):
        try:
            joined(stored(program) / "model.pte", record)
            accepted.add((program, record))
        except MismatchError as error:
            assert error.subject == str(stored(record) / "model.etrecord")
    assert accepted == {(name, name) for name in RECORDED}


@pytest.mark.parametrize(
    "command", [["memory"], pytest.param(["numerics"], marks=pytest.mark.torch), ["convert", "--to", "dot", "-o", "-"]]
)
def test_every_command_refuses(cli, command):
    record = stored("conv_int8") / "model.etrecord"
    refused = cli(command[0], stored("conv_xnnpack") / "model.pte", "--etrecord", record, *command[1:], status=2)
    assert "is not the program's" in refused.err


def changed(name, change):
    program = read_program(stored(name) / "model.pte")
    change(program.methods["forward"])
    return b"".join(encode_program(program))


def drop_the_output(method):
    method.outputs = ()


def halve_the_input(method):
    method.values[method.inputs[0]].dtype = BY_NAME["float16"]


def widen_an_inner_tensor(method):
    result = method.instructions[1].args[-1]
    method.values[result].shape = (2, 9)


def widen_an_opaque_delegates_argument(method):
    call = next(each for each in method.instructions if isinstance(each, DelegateCall))
    method.delegates[call.delegate].payload = memoryview(bytes(64))
    method.values.append(replace(method.values[call.args[0]], shape=(1, 3, 16, 17)))
    method.instructions[method.instructions.index(call)] = replace(call, args=(len(method.values) - 1, *call.args[1:]))


@pytest.mark.parametrize(
    "name, change, cause",
    [
        ("chain", drop_the_output, "the number of outputs is 0, and 1 in the record"),
        ("chain", halve_the_input, r"input 0 is float16\[2,8\], and float32\[2,8\] in the record"),
        ("chain", widen_an_inner_tensor, r"makes a float32\[2,9\], and a float32\[2,8\] in the record"),
        ("conv_xnnpack", widen_an_opaque_delegates_argument, r"its float32\[1,3,16,17\] argument"),
    ],
)
def test_the_message_says_what_differs(name, change, cause):
    with pytest.raises(MismatchError, match=cause):
        joined(changed(name, change), name)
