"""Errors, and the log that explains them."""

import pytest

from tests import processes
from tests.stored import stored


@pytest.mark.parametrize("arguments", [("--debug", "inspect"), ("inspect", "--debug")])
def test_debug_shows_the_log_and_the_traceback(cli, arguments):
    wrong = (stored("chain"), "--etrecord", stored("conv") / "model.etrecord")
    err = cli(*arguments, *wrong, status=2).err
    assert "etscope.capture.opening: Reading" in err
    assert "Traceback (most recent call last)" in err
    assert cli("inspect", *wrong, status=2).err == err.splitlines(keepends=True)[-1]


def test_a_bug_of_ours_is_not_taken_for_a_failed_check(cli, monkeypatch):
    def broken(*_):
        raise KeyError("oops")

    monkeypatch.setattr("etscope.inspector.opening.join", broken)
    assert "unexpected KeyError" in cli("inspect", stored("chain"), status=2).err


def test_the_log_keeps_a_files_name_as_text(cli, tmp_path):
    assert "\x1b" not in cli("inspect", tmp_path / "\x1b[2J", "--debug", status=2).err


def test_objects_are_freed_at_exit():
    """Or nanobind, which triton uses, lists each of its own as leaked."""
    code = """if True:
        import os
        from etscope.cli.main import main
        class Cycle:
            def __del__(self, write=os.write):
                write(1, b"freed")
        kept = Cycle()
        kept.itself = kept
        main(["--version"])
    """
    assert processes.python(code).stdout.endswith("freed")
