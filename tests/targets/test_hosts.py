"""What differs between the computers that etscope runs on. macOS and Windows are stand-ins."""

import re
import shutil
import subprocess
import sys
from importlib import import_module

import pytest

from etscope.targets.machine import cpu_name
from tests import processes
from tests.machines import executable
from tests.stored import stored

CAN_TRACE = """
import sys
from etscope.targets.executorch.imports import can_trace
sys.path[:] = sys.argv[1:] or sys.path
print(can_trace(), "executorch" in sys.modules or "torch" in sys.modules)
"""


@pytest.mark.torch
def test_the_installed_wheel_can_trace_and_is_not_imported_to_find_out():
    assert processes.python(CAN_TRACE).stdout == "True False\n"


@pytest.mark.parametrize(
    "name, content, expected",
    [
        ("other/lib/libexecutorch.so", b"\0OPERATOR_CALL\0", False),
        ("executorch/lib/executorch.dll", b"\0DELEGATE_CALL index %u\0", False),
        ("executorch/lib/libexecutorch.dylib", b"\0OPERATOR_CALL\0", True),
        ("executorch/extension/pybindings/_portable_lib.cpython-311-darwin.so", b"\0OPERATOR_CALL\0", True),
    ],
)
def test_only_a_runtime_with_the_tracers_events_can_trace(tmp_path, name, content, expected):
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_bytes(content)
    assert processes.python(CAN_TRACE, tmp_path).stdout == f"{expected} False\n"


def test_apple_cpus_are_told_apart(tmp_path, monkeypatch):
    executable(tmp_path / "sysctl", '#!/bin/sh\n[ "$*" = "-n machdep.cpu.brand_string" ] && echo Apple M2 Pro\n')
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "darwin")
    assert cpu_name() == "Apple M2 Pro"


THREADS_WITH_NO_FORK = """
import json, sys
from etscope.cli.main import application
from etscope.targets.executorch import worker
as_on_macos = "import etscope.targets.executorch.serving as serving, types; "
as_on_macos += "serving.sys = types.SimpleNamespace(**vars(sys) | {'platform': 'darwin'}); serve()"
worker._START = worker._START.removesuffix("serve()") + as_on_macos
program, folder = sys.argv[1:]
for flags in ([], ["--threads", "67"], []):
    words = ["run", program, "--runtime", "executorch", "--runs", "1", *flags, "-o", folder]
    application()(words, standalone_mode=False)
    print("threads:", json.load(open(f"{folder}/capture.json"))["options"]["threads"])
"""


@pytest.mark.torch
def test_a_jobs_thread_count_ends_with_it_where_the_worker_cannot_fork(tmp_path):
    done = processes.python(THREADS_WITH_NO_FORK, stored("chain"), tmp_path)
    default, chosen, after = re.findall(r"^threads: (\d+)", done.stdout, re.MULTILINE)
    assert default == after != chosen == "67"


def on_windows(*arguments, status=0):
    command = [sys.executable, "-X", "warn_default_encoding", "-m", "tests.windows", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, env=processes.ENVIRONMENT)
    assert done.returncode == status, done.stderr
    return done.stderr.decode() if status else done.stdout.decode()


@pytest.mark.parametrize(
    "command", ["inspect", "triage --format csv", "memory", "report -o -", "convert --to dot -o -"]
)
def test_on_windows_reading_gives_the_same_bytes(tmp_path, command):
    capture = shutil.copytree(stored("conv_xnnpack"), tmp_path / "模型 é")
    name, *flags = command.split()
    here = subprocess.run([*processes.ETSCOPE, name, capture, *flags], capture_output=True, env=processes.ENVIRONMENT)
    assert on_windows(name, capture, *flags) == here.stdout.decode() != ""


def test_on_windows_a_capture_that_is_open_can_be_replaced(tmp_path):
    code = """if True:
        import sys, tests.windows
        tests.windows.become_windows()
        from etscope import Inspector
        first, second, folder = sys.argv[1:]
        Inspector.open(first).save(folder)
        old = Inspector.open(folder)
        Inspector.open(second).save(folder)
        print(old.memory().equals(Inspector.open(first).memory()))
    """
    done = processes.python(code, stored("chain"), stored("wider_chain"), tmp_path)
    assert done.stdout == "True\n", done.stderr
    assert (tmp_path / "model.pte").read_bytes() == (stored("wider_chain") / "model.pte").read_bytes()


def test_on_windows_a_folder_is_still_called_a_folder(tmp_path):
    assert "this is a folder" in on_windows("inspect", stored("chain"), "--pte", tmp_path, status=2)


@pytest.mark.parametrize(
    "system, flags, cause",
    [
        ("win32", ["--device", "adb"], "`adb shell` alters binary data"),
        ("win32", ["--runner", "runner.exe"], "needs a Unix shell"),
        ("win32", ["--device", "qemu"], "only on Linux"),
        ("darwin", ["--device", "qemu"], "only on Linux"),
    ],
)
def test_what_a_system_cannot_do_is_refused_with_the_reason(cli, tmp_path, monkeypatch, system, flags, cause):
    import_module("etscope.targets.devices.target")  # Other packages must see the real system as they load.
    import_module("etscope.workflows.running")
    monkeypatch.setattr(sys, "platform", system)
    assert cause in cli("run", stored("chain"), *flags, "-o", tmp_path, status=2).err


@pytest.mark.torch
def test_a_windows_wheel_is_not_blamed_on_its_version(monkeypatch):
    from etscope.targets.executorch.target import _no_tracer

    monkeypatch.setattr(sys, "platform", "win32")
    remedy = _no_tracer().remedy
    assert "WSL" in remedy and "reference" in remedy and "1.5.1" not in remedy
