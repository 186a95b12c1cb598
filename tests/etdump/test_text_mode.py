"""In text mode, Windows writes the bytes 13 and 10 for each byte 10."""

import pytest

from etscope import FormatError, Inspector
from tests.inspector.attribution.traces import encoded, operator_run
from tests.stored import stored

FOLDER = stored("conv")
TRACE = (FOLDER / "trace.etdp").read_bytes()


def in_text_mode(data):
    return data.replace(b"\n", b"\r\n")


def test_a_trace_and_its_tensors_are_read_as_they_were(tmp_path):
    for name in ("trace.etdp", "debug.bin"):
        (tmp_path / name).write_bytes(in_text_mode((FOLDER / name).read_bytes()))
    mended = Inspector.open(tmp_path)
    sound = Inspector.open(TRACE, debug_buffer=FOLDER / "debug.bin")
    assert mended.table().equals(sound.table())
    for ours, theirs in zip(mended.tensors()["value"], sound.tensors()["value"], strict=True):
        assert (ours.numpy() == theirs.numpy()).all()
    assert "written in text mode" in mended.notes[0]
    assert "text mode" not in " ".join(sound.notes)


def test_a_debug_buffer_that_was_written_in_binary_stays_as_it_is():
    buffer = b"\r\n" + (FOLDER / "debug.bin").read_bytes()[2:]
    mended, sound = (Inspector.open(trace, debug_buffer=buffer) for trace in (in_text_mode(TRACE), TRACE))
    assert (mended.tensors()["value"].iloc[-1].numpy() == sound.tensors()["value"].iloc[-1].numpy()).all()


def test_the_size_and_the_times_may_hold_those_bytes_themselves():
    trace = encoded(operator_run(start=0x0A0D0A0D, time=0x0A0D))
    size = 0x0A00
    trace = size.to_bytes(4, "little") + trace[4:].ljust(size, b"\0")
    assert Inspector.open(in_text_mode(trace)).table().equals(Inspector.open(trace).table())


@pytest.mark.parametrize("data", [in_text_mode(TRACE)[:-100], in_text_mode(in_text_mode(TRACE))], ids=["cut", "twice"])
def test_what_cannot_be_undone_with_certainty_is_named(data):
    with pytest.raises(FormatError, match='text mode.*"wb"'):
        Inspector.open(data)


def test_a_shifted_header_whose_identifier_is_no_text_is_refused():
    with pytest.raises(FormatError, match="only ED00 is known"):
        Inspector.open(b"\r\n\0\0\0\0\0\0\xffED00" + bytes(9))
