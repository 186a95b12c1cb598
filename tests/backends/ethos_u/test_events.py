"""A program that Vela compiled, and traces constructed as the backend writes them on Cortex-M and Linux alike."""

import pytest

from etscope import Inspector
from etscope.program.reader import read_program
from etscope.program.writer import encode_program
from tests.inspector.attribution.traces import Event, encoded
from tests.stored import DATA


def trace(start=1000):
    events = [
        ("native_call_quantize_per_tensor.out", 100, 900, 0),
        ("OPERATOR_CALL", 50, 950, 0),
        ("+EthosUBackend::execute()NPU", 2000, 2_002_000, 1),
        ("DELEGATE_CALL", 1000, 2_003_000, 1),
        ("native_call_dequantize_per_tensor.out", 2_003_100, 2_003_900, 2),
        ("OPERATOR_CALL", 2_003_050, 2_003_950, 2),
        ("Method::execute", 0, 2_004_000, 0),
    ]
    return encoded([Event(name, start + first, start + last, number) for name, first, last, number in events])


def npu_time(inspector):
    assert "is a guess" in inspector.notes[0]
    return inspector.table("span")[["mean_time", "unit"]].values.tolist()


def test_a_trace_alone_is_taken_to_count_cycles():
    assert npu_time(Inspector.open(trace())) == [[2e6, "cycles"]]


def test_timestamps_beyond_32_bits_are_linuxs():
    assert npu_time(Inspector.open(trace(start=5 * 10**9))) == [[2, "ms"]]


@pytest.mark.parametrize(
    "flags, time", [(b"", [2e6, "cycles"]), (b" --separate-io-regions --cop-format=COP2", [2, "ms"])]
)
def test_the_program_says_whether_it_was_compiled_for_linux(flags, time):
    """The flags are those that Arm's compiler script adds for `--direct_drive`."""
    program = read_program(DATA / "devices/ethosu-cnn/model.pte")
    program.methods["forward"].delegates[0].compile_specs["compile_flags"] += flags
    assert npu_time(Inspector.open(trace(), pte=b"".join(encode_program(program)))) == [time]
