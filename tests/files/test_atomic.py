"""A file is written whole, or not at all."""

import errno
import os

import pytest

from etscope import UsageError
from etscope.files import atomic
from etscope.files.destination import Destination, write_together


@pytest.mark.parametrize(
    "failure, raised",
    [(OSError(errno.ENOSPC, "No space left on device"), UsageError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_write_keeps_the_old_file_and_leaves_no_other(tmp_path, failure, raised):
    def chunks():
        yield b"new"
        raise failure

    (tmp_path / "out").write_text("old")
    with pytest.raises(raised):
        atomic.write(tmp_path / "out", chunks())
    first, second = (Destination(tmp_path / name, "a test", force=True) for name in ("out", "other"))
    with pytest.raises(raised) as caught:
        write_together({first: "new", second: chunks()})
    assert os.listdir(tmp_path) == ["out"]
    assert (tmp_path / "out").read_text() == "old"
    assert ".partial" not in str(caught.value)


def test_an_error_of_the_callers_own_is_not_blamed_on_the_disk(tmp_path):
    with pytest.raises(FileNotFoundError), atomic.staging_in(tmp_path / "new/folder"):
        open(tmp_path / "vocabulary.txt")
    assert os.listdir(tmp_path) == []


def test_a_dead_writers_staging_is_cleared_and_a_live_ones_is_not(tmp_path):
    dead = tmp_path / ".etscope-0badf00d.partial"
    dead.mkdir()
    (dead / "model.pte").write_bytes(b"half")
    with atomic.staging_in(tmp_path) as live, atomic.staging_in(tmp_path) as second:
        assert set(tmp_path.iterdir()) == {live, second}
