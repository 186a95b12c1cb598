"""What is sent to a device, and what is left there when things go wrong. None of it needs torch."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from etscope import Inspector
from etscope.targets.devices import store, transports
from tests import machines, processes
from tests.machines import executable, needs_qemu, needs_sshd, runners_in, until
from tests.stored import stored

PROGRAM = stored("conv_xnnpack")
ENDLESS = "--runs", "100000"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def identities(folder):
    return {path.name: path.stat().st_ino for path in folder.iterdir()}


def is_busy(runner):
    """Its threads start once it has the whole job."""
    return len(os.listdir(f"/proc/{runner}/task")) > 2


@needs_sshd
def test_a_file_is_sent_once_unless_it_has_been_spoiled(cli, board, tmp_path):
    cli("run", PROGRAM, "--device", board.device, "-o", tmp_path)
    first = identities(board.home)
    assert all(name.endswith(".stored") for name in first)
    cli("run", PROGRAM, "--device", board.device, "-o", tmp_path)
    assert identities(board.home) == first

    program = (PROGRAM / "model.pte").read_bytes()
    (copy,) = [path for path in board.home.iterdir() if path.read_bytes() == program]
    copy.write_bytes(bytes(len(program)))
    cli("run", PROGRAM, "--device", board.device, "-o", tmp_path)
    assert copy.read_bytes() == program


@needs_sshd
def test_only_our_own_old_files_make_room(cli, board, tmp_path, monkeypatch):
    cli("run", PROGRAM, "--device", board.device, "-o", tmp_path)
    (board.home / "notes.stored").write_text("mine")
    ours = board.home / f"{'0' * 32}.stored"
    ours.write_text("old")
    monkeypatch.setattr(store, "_KEPT_BYTES", 0)
    cli("run", stored("chain"), "--device", board.device, "-o", tmp_path)
    assert not ours.exists() and (board.home / "notes.stored").read_text() == "mine"


@needs_sshd
def test_names_never_become_shell_syntax(cli, board, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = shutil.copy(PROGRAM / "model.pte", "$(touch made); `touch made` 'a\" *.pte")
    cli("run", program, "--device", board.device, "-o", "out; touch made")
    assert Inspector.open("out; touch made").methods == ["forward"]
    assert not [*tmp_path.rglob("made"), *board.home.rglob("made")]


@pytest.mark.parametrize(
    "device", ["ssh://-oProxyCommand=x", "ssh://a;b", "ssh://-l@a", "qemu:a b", "adb:-H", "pi", "ssh://", ""]
)
def test_a_device_that_could_be_an_option_or_a_command_is_refused(cli, tmp_path, device):
    assert "is not understood" in cli("run", PROGRAM, "--device", device, "-o", tmp_path, status=2).err


@needs_sshd
@pytest.mark.parametrize("how", ["cut", "interrupt", "kill"])
def test_a_run_that_is_ended_leaves_no_process_and_the_old_capture(cli, board, tmp_path, how):
    cli("run", PROGRAM, "--device", board.device, "-o", tmp_path)
    before = contents(tmp_path)
    command = [*processes.ETSCOPE, "run", PROGRAM, "--device", board.device, *ENDLESS, "-o", tmp_path]
    with processes.started(command, stderr=subprocess.PIPE, text=True) as etscope:
        until(lambda: any(map(is_busy, runners_in(board.home))))
        if how == "cut":
            os.kill(int((board.bin.parent / "client.pid").read_text()), signal.SIGKILL)
        else:
            etscope.send_signal(signal.SIGINT if how == "interrupt" else signal.SIGKILL)
        said = etscope.stderr.read()
    until(lambda: not runners_in(board.home) and not list(board.home.glob("job-*")))
    assert etscope.returncode != 0 and "Traceback" not in said
    assert how != "cut" or said.startswith("etscope: ssh://board: the connection ended")
    assert {name: (tmp_path / name).read_bytes() for name in before} == before


@needs_sshd
def test_a_timeout_stops_the_runner(cli, board, tmp_path):
    flags = "--device", board.device, *ENDLESS, "--timeout", 0.01
    assert "did not finish within 0.01 s" in cli("run", PROGRAM, *flags, "-o", tmp_path / "out", status=2).err
    until(lambda: not runners_in(board.home) and not list(board.home.glob("job-*")))
    assert not (tmp_path / "out").exists()


@needs_sshd
@pytest.mark.parametrize(
    "tool, script",
    [
        ("df", "echo /dev/root 100 99 1 99% /"),
        ("dd", 'exec /bin/dd "$@" >/dev/full'),  # It fills up during the upload.
    ],
)
def test_a_full_device(cli, board, tmp_path, tool, script):
    shutil.rmtree(board.home, ignore_errors=True)
    executable(board.device_bin / tool, f"#!/bin/sh\n{script}\n")
    assert "ssh://board: it is full" in cli("run", PROGRAM, "--device", board.device, "-o", tmp_path, status=2).err
    assert list(board.home.iterdir()) == []


@needs_sshd
def test_a_runner_that_the_system_kills(board, tmp_path):
    command = [*processes.ETSCOPE, "run", PROGRAM, "--device", board.device, *ENDLESS, "-o", tmp_path]
    with processes.started(command, stderr=subprocess.PIPE, text=True) as run:
        (runner,) = until(lambda: [each for each in runners_in(board.home) if is_busy(each)])
        os.kill(runner, signal.SIGKILL)
        assert "out of memory" in run.stderr.read()


@needs_sshd
def test_a_login_that_is_refused(cli, board, tmp_path):
    said = cli("run", PROGRAM, "--device", "ssh://no-such-user@board", "-o", tmp_path, status=2).err
    assert "cannot be reached" in said and "Permission denied" in said and "ssh -l no-such-user board true" in said


@pytest.fixture
def phone(tmp_path, monkeypatch):
    executable(tmp_path / "bin/adb", machines.ADB)
    executable(tmp_path / "bin/getprop", "#!/bin/sh\necho Handset 9\n")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("ADB_LOG", str(tmp_path / "adb.log"))
    monkeypatch.setattr(transports.Adb, "home", str(tmp_path / "phone"))
    return tmp_path / "adb.log"


def test_adb(cli, phone, tmp_path):
    run = "run", PROGRAM, "--device", "adb:emulator-5554", "-o", tmp_path / "out"
    assert "on adb:emulator-5554: Handset 9" in cli(*run).out
    assert f"-s emulator-5554 push {PROGRAM / 'model.pte'} {tmp_path / 'phone'}/" in phone.read_text()
    phone.unlink()
    cli(*run)
    assert phone.read_text() == "-s emulator-5554 shell sh\n"
    said = cli("run", PROGRAM, "--device", "adb:other", "-o", tmp_path / "out", status=2).err
    assert "device 'other' not found" in said and "adb devices" in said


@pytest.mark.parametrize("flags, warns", [([], True), (["--threads", 1], False)])
def test_an_android_apps_own_thread_count_is_mentioned(cli, phone, tmp_path, flags, warns):
    cpuinfo = "echo processor : 0; " * 200
    executable(tmp_path / "bin/cat", f"#!/bin/sh\n{cpuinfo}\n")
    said = cli("run", PROGRAM, "--device", "adb", *flags, "-o", tmp_path / "out").err
    assert said.count("default thread count here is 100") == warns


def test_temperature_and_frequency_are_read_before_and_after(cli, phone, tmp_path, monkeypatch):
    files = {"z0/type": "battery", "z0/temp": 90000, "z1/type": "cpu-thermal", "z1/temp": 48200, "c/cur_freq": 1500000}
    for name, text in files.items():
        executable(tmp_path / "sys" / name, f"{text}\n")
    monkeypatch.setattr(transports.Adb, "sensor_files", [f"{tmp_path}/sys/*/*"])
    heat = f'{shutil.which("grep")} "$@"; echo 71000 >{tmp_path}/sys/z1/temp'
    executable(tmp_path / "bin/grep", f"#!/bin/sh\n{heat}\n")
    shown = cli("run", PROGRAM, "--device", "adb", "-o", tmp_path / "out").out
    assert "from 48 to 71 °C" in shown and "from 1,500 to 1,500 MHz" in shown
    assert json.loads((tmp_path / "out/capture.json").read_text())["device"]["cores"] == os.cpu_count()


@needs_qemu
@pytest.mark.parametrize(
    "present, package", [([], "qemu-user-static"), (["qemu-aarch64-static"], "g++-aarch64-linux-gnu")]
)
def test_a_missing_tool_gets_the_command_that_installs_it(cli, tmp_path, monkeypatch, present, package):
    for name in ("apt-get", *present):
        executable(tmp_path / "bin" / name, "")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    said = cli("run", PROGRAM, "--device", "qemu", "-o", tmp_path / "out", status=2).err
    assert f"`sudo apt-get install {package}`" in said


@needs_qemu
def test_a_cpu_that_qemu_lacks(cli, tmp_path):
    said = cli("run", PROGRAM, "--device", "qemu:pentium", "-o", tmp_path, status=2).err
    assert "unable to find CPU model 'pentium'" in said and "-cpu help" in said


@needs_qemu
def test_kernels_that_the_runner_lacks_are_named_with_their_layers(cli, tmp_path):
    said = cli("run", stored("llama"), "--device", "qemu", "-o", tmp_path, status=2).err
    assert "llama::custom_sdpa.out [in layers.0.attention.SDPA" in said and "--runner" in said


@needs_qemu
def test_a_run_on_a_device_imports_no_torch(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((1, 3, 16, 16), np.float32))
    code = """if True:
        import atexit, sys
        from etscope.cli.main import main
        atexit.register(lambda: print("torch" in sys.modules))
        main(["run", sys.argv[1], "--device", "qemu", "--inputs", sys.argv[3], "-o", sys.argv[2]])
    """
    done = processes.python(code, PROGRAM, tmp_path / "out", tmp_path / "x.npy")
    assert done.returncode == 0 and done.stdout.endswith("False\n")


WITHOUT_A_TRACER = """
import sys
from etscope.targets.executorch.frames import Frame, Tag, read_frames
print("etscope runner, protocol 1", flush=True)
for frame in read_frames(sys.stdin.buffer):
    if frame.tag is Tag.END:
        break
    if frame.tag is not Tag.TENSOR:
        sys.stdout.buffer.writelines(Frame(Tag.DONE, [1, 0, 0]).chunks())
"""


def test_a_runner_that_writes_no_trace_is_told_how_to_be_built(cli, tmp_path):
    runner = executable(tmp_path / "bin/runner", f"#!{sys.executable}\n{WITHOUT_A_TRACER}")
    said = cli("run", PROGRAM, "--runner", runner, "-o", tmp_path / "out", status=2).err
    assert "the runner wrote no trace" in said and "EXECUTORCH_ENABLE_EVENT_TRACER" in said
