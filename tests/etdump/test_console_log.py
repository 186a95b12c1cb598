"""Real traces, printed as Arm's executor runner prints them."""

import base64
import random

import pytest

from etscope import FormatError, Inspector
from etscope.etdump.console_log import read_log
from etscope.files.blob import open_blob
from etscope.files.kinds import FileKind, recognise
from tests.stored import stored

FOLDER = stored("nan")
TRACE = (FOLDER / "trace.etdp").read_bytes()
BUFFER = (FOLDER / "debug.bin").read_bytes()


def printed(trace=TRACE, buffer=BUFFER):
    lines = ["I [executorch:arm_executor_runner.cpp:1171] [base64] buffer size: 9", "#[RUN THIS]"]
    for name, data in {"debug_buffer": buffer, "etdump": trace}.items():
        lines.append(f"# Writing {name}.bin [base64]")
        lines.append(f'echo "{base64.b64encode(data).decode()}" | base64 -d >{name}.bin')
    return "\n".join([*lines, "#[END]", ""])


def wrapped(text, width):
    return "".join(line[at : at + width] + "\n" for line in text.splitlines() for at in range(0, len(line), width))


def prefixed(text, prefix="[{:6.1f}] uart0: "):
    return "".join(prefix.format(995 + number / 2) + line + "\n" for number, line in enumerate(text.splitlines()))


def contents(data):
    blob = open_blob(data)
    assert recognise(blob) is FileKind.LOG
    log = read_log(blob)
    return [bytes(trace.data) for trace in log.traces], log.debug_buffer and bytes(log.debug_buffer.data), log.notes


WHOLE = ([TRACE], BUFFER, [])


def test_a_log_opens_like_its_files_and_counts_cycles():
    logged, direct = Inspector.open(printed().encode()), Inspector.open(FOLDER, ticks="cycles")
    assert logged.table("run")[["total_time", "unit"]].equals(direct.table("run")[["total_time", "unit"]])
    assert logged.tensors()["value"].iloc[0].numpy().tolist() == direct.tensors()["value"].iloc[0].numpy().tolist()


@pytest.mark.parametrize(
    "data",
    [
        printed().replace("\n", "\r\n").encode("utf-16"),
        printed().replace("\n", "\r").encode(),
        printed().replace('echo "', 'echo \x1b[32m"').replace("base64 -d", "base64\x1b[0m -d").encode(),
        prefixed(printed()).encode(),
        prefixed(wrapped(printed(), 80), "uart ").encode(),
        ('+ echo "Flashing the board with the latest build of the runner now"\n' + printed()).encode(),
        (printed() + f'echo "{"0123abcd" * 8}" > checksum\n').encode(),
    ],
    ids=["powershell", "returns", "colours", "times", "a word as prefix", "a script", "a checksum"],
)
def test_what_terminals_and_loggers_add(data):
    assert contents(data) == WHOLE


def test_any_wrap_width():
    for width in range(1, 141):
        assert contents(wrapped(printed(), width).replace("\n", "\r\n").encode()) == WHOLE, width
    for width in range(24, 141):
        assert contents(prefixed(wrapped(printed(), width)).encode()) == WHOLE, width
        assert contents(wrapped(prefixed(printed()), width).encode()) == WHOLE, width


@pytest.mark.parametrize("size", [3, 40, 5000, 50_000])
def test_noise_at_reset_and_at_power_off(size):
    for seed in range(5):
        noise = random.Random(seed).randbytes(size)
        assert contents(noise + wrapped(printed(), 80).encode() + noise) == WHOLE
    assert contents(bytes(size) + printed().encode()) == WHOLE


def test_a_dump_that_is_cut_anywhere_is_left_out_with_a_note():
    other = printed(buffer=BUFFER[::-1])
    for name in ("debug_buffer", "etdump"):
        end = other.index(f">{name}.bin")
        for cut in (other.rindex('echo "', 0, end) + 50, end - 30, end - 10, end + 3):
            for text in (printed() + other[:cut], other[:cut] + "\nBooting...\n" + printed()):
                traces, buffer, [note] = contents(text.encode())
                assert (traces, buffer) == ([TRACE], BUFFER)
                assert "is cut short, and is left out" in note


def test_the_note_reaches_the_reader_and_a_saved_capture(tmp_path, cli):
    (tmp_path / "uart.log").write_text(printed() + printed()[:-200])
    inspector = Inspector.open(tmp_path / "uart.log")
    assert "dump 4 of 4 is cut short" in " ".join(inspector.notes)
    inspector.save(tmp_path / "saved")
    assert Inspector.open(tmp_path / "saved").notes == inspector.notes
    assert "cut short" in cli("info", tmp_path / "uart.log", "--format", "csv").out


def test_two_whole_dumps_are_two_processes():
    assert len(Inspector.open((printed() * 2).encode()).table("run")) == 2 * len(Inspector.open(TRACE).table("run"))


@pytest.mark.parametrize(
    "text, cause",
    [
        (printed()[:-200], "is cut short"),
        (printed()[-300:], "has lost its start"),
        (printed()[:-300] + "\nI [timer] tick!\n" + printed()[-300:], "is damaged"),
        (printed()[:-300] + printed()[-296:], "should have"),
        (printed()[:-300] + "\ntick\n" + printed()[-300:], "should have"),
    ],
    ids=["cut", "scrolled away", "interrupted", "four characters lost", "four characters added"],
)
def test_a_log_with_no_whole_trace_is_refused(text, cause):
    with pytest.raises(FormatError, match=cause):
        Inspector.open(text.encode())


def test_the_runners_own_source_is_no_log():
    assert recognise(open_blob(b'printf("echo \\"%s\\" | base64 -d >etdump.bin\\n", text);\n')) is None
