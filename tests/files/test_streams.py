"""Standard output that goes away."""

import os
import subprocess

import pytest

from tests.processes import ENVIRONMENT, ETSCOPE
from tests.stored import stored


@pytest.mark.parametrize("limit, status", [("1e9", 0), ("0", 1), ("wrong", 2)])
def test_a_closed_pipe_does_not_change_the_exit_status(tmp_path, limit, status):
    (tmp_path / "budgets.toml").write_text(f"[[budget]]\nmax_ms = {limit}\n")
    reader, writer = os.pipe()
    os.close(reader)
    command = [*ETSCOPE, "check", stored("chain"), "--budgets", tmp_path / "budgets.toml"]
    assert subprocess.run(command, stdout=writer, stderr=writer, env=ENVIRONMENT).returncode == status
    os.close(writer)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_behind_standard_output_is_an_error():
    with open("/dev/full", "w") as full:
        command = [*ETSCOPE, "inspect", stored("chain")]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, env=ENVIRONMENT)
    assert done.returncode == 2
    assert done.stderr == "etscope: standard output: cannot be written (No space left on device). Free some space.\n"
