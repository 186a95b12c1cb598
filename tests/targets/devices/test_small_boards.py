"""Boards with few tools, a read-only disk or a bad connection."""

import os
import shutil
import sys

import numpy as np
import pytest

from etscope.files.blob import open_blob
from etscope.targets.devices import store, transports
from etscope.targets.devices.shell import Shell
from tests.machines import executable, install_yoctos_tools, needs_busybox, needs_sshd
from tests.stored import stored

PROGRAM = stored("conv_xnnpack")


@needs_sshd
@needs_busybox
def test_a_board_with_only_yoctos_busybox(cli, board, tmp_path, monkeypatch):
    cli("run", PROGRAM, "--device", board.device, "-o", tmp_path / "gnu")
    shutil.rmtree(board.home)
    abandoned, old = board.home / f"job-{'0' * 16}.links", board.home / f"{'0' * 32}.stored"
    abandoned.mkdir(parents=True)
    os.utime(abandoned, (0, 0))
    old.write_text("old")
    monkeypatch.setattr(store, "_KEPT_BYTES", 0)
    install_yoctos_tools(board.device_bin)
    cli("run", PROGRAM, "--device", board.device, "-o", tmp_path / "busybox")
    with np.load(tmp_path / "gnu/calls.npz") as gnu, np.load(tmp_path / "busybox/calls.npz") as busybox:
        np.testing.assert_array_equal(busybox["0/forward/out0"], gnu["0/forward/out0"])
    assert not abandoned.exists() and not old.exists()


@needs_busybox
@pytest.mark.parametrize("size", [0, 1, 65535, 65536, 65537, 300_001])
def test_an_upload_takes_exactly_its_bytes_however_they_arrive(tmp_path, size):
    install_yoctos_tools(tmp_path / "bin")
    data = np.random.default_rng(size).bytes(size)
    path = tmp_path / "a 'part' *"
    with Shell(["sh", "-c", f"dd bs=1000 2>/dev/null | {tmp_path}/bin/sh"]) as shell:
        transports.Ssh(None, "board", None).upload(shell, open_blob(data), str(path))
        assert shell.run("echo next") == "next\n"
    assert path.read_bytes() == data


@needs_sshd
@pytest.mark.parametrize(
    "tool, reason, cause",
    [
        ("mkdir", "Read-only file system", "etscope's folder there is read-only"),
        ("mkdir", "Permission denied", "etscope's folder there is read-only"),
        ("dd", "Disk quota exceeded", "it is full"),
        ("ln", "Operation not supported", "etscope cannot put its files there"),
    ],
)
def test_a_command_that_fails_there_is_not_taken_for_a_lost_connection(cli, board, tmp_path, tool, reason, cause):
    shutil.rmtree(board.home, ignore_errors=True)
    executable(board.device_bin / tool, f"#!/bin/sh\necho '{tool}: {reason}' >&2; exit 1\n")
    said = cli("run", PROGRAM, "--device", board.device, "-o", tmp_path, status=2).err
    assert f"ssh://board: {cause}" in said and f"{tool}: {reason}" in said and "connection" not in said


# It cuts one direction some bytes after a word has passed. The other stays, and so does the log.
BAD_CONNECTION = """
import os, subprocess, sys, threading
shell = subprocess.Popen(["sh"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

def relay(source, target, is_cut):
    recent = b""
    while data := source.read(4096):
        recent = recent[-COUNT - 100 :] + data
        if is_cut and 0 <= recent.find(WORD) < len(recent) - COUNT:
            break
        target.write(data)
    if target is shell.stdin:
        target.close()
    else:
        source.close()
        os.close(1)

caller = open(0, "rb", 0), open(1, "wb", 0, closefd=False)
threading.Thread(target=relay, args=(caller[0], shell.stdin, DIRECTION == "to"), daemon=True).start()
relay(shell.stdout, caller[1], DIRECTION == "from")
os._exit(shell.wait())
"""


@pytest.mark.parametrize(
    "direction, word, count",
    [("to", b"dd bs", 10_000), ("to", b"./runner", 10_000), ("from", b"protocol", 0), ("from", b"protocol", 10_000)],
    ids=["in a file", "in the job", "in the greeting", "in the answers"],
)
def test_a_connection_that_is_cut_anywhere_is_named_as_such(cli, tmp_path, monkeypatch, direction, word, count):
    settings = f"DIRECTION, WORD, COUNT = {direction, word, count}"
    executable(tmp_path / "bin/ssh", f"#!{sys.executable}\n{settings}\n{BAD_CONNECTION}")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setattr(transports.Ssh, "home", str(tmp_path / "board"))
    said = cli("run", PROGRAM, "--device", "ssh://board", "--runs", 2000, "-o", tmp_path / "out", status=2).err
    assert "ssh://board: the connection ended" in said
