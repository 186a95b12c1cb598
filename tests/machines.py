"""Places to run, for the tests: real QEMU, a real sshd on loopback, and a stand-in for adb."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

SSHD = "/usr/sbin/sshd"

needs_qemu = pytest.mark.skipif(
    not (shutil.which("qemu-aarch64-static") and shutil.which("aarch64-linux-gnu-g++")),
    reason="needs qemu-user-static and g++-aarch64-linux-gnu",
)
needs_sshd = pytest.mark.skipif(not os.path.exists(SSHD), reason="needs openssh-server")
needs_busybox = pytest.mark.skipif(not shutil.which("busybox"), reason="needs busybox")

# It takes only the forms that `adb help` documents, and logs each.
ADB = """#!/bin/sh
echo "$*" >>"$ADB_LOG"
if [ "$1" = -s ]; then
    [ "$2" = emulator-5554 ] || { echo "adb: device '$2' not found" >&2; exit 1; }
    shift 2
fi
case "$1 $#" in
    "shell "*) shift; exec sh -c "$*" ;;
    "push 3") cp "$2" "$3" ;;
    *) echo "adb: unknown command $1" >&2; exit 1 ;;
esac
"""


def executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


# Some of the tools in Yocto's default BusyBox, each with the arguments that Debian's takes and that one does not.
_YOCTO_TOOLS = dict.fromkeys("cat chmod grep ln ls md5sum mkdir mv rm stat touch uname wc".split(), "--*") | {
    "dd": "?flag=*|status=*|conv=*|?bs=*",
    "df": "-*[aiB]*",
    "find": "-delete|-inum|-links",
    "head": "-*[cqv]*",
}


def install_yoctos_tools(folder):
    """An `sh` in `folder` that finds only those."""
    busybox = shutil.which("busybox")
    executable(folder / "sh", f'#!/bin/sh\nPATH={folder} exec {busybox} sh "$@"\n')
    for tool, lacking in _YOCTO_TOOLS.items():
        check = f'for word; do case $word in {lacking}) echo "{tool}: invalid option" >&2; exit 1;; esac; done'
        executable(folder / tool, f'#!/bin/sh\n{check}\nexec {busybox} {tool} "$@"\n')


@dataclass
class Server:
    device: str
    bin: Path  # It has an `ssh` that knows the server; put it on the PATH.
    device_bin: Path  # First on the device's PATH.
    home: Path  # etscope's folder on the device.


@contextmanager
def sshd(folder):
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with closing(socket.create_server(("127.0.0.1", 0))) as free:
        port = free.getsockname()[1]
    cache, device_bin = folder / "a 'cache' $HOME", folder / "device_bin"
    device_bin.mkdir()
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        "StrictModes no\nUsePAM no\nPasswordAuthentication no\nPidFile none\n"
        f'SetEnv "XDG_CACHE_HOME={cache}" HOME={folder} PATH={device_bin}:/usr/bin:/bin\n'
        "ForceCommand echo Welcome to this board; exec sh\n"
    )
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "ssh_config").write_text(
        f"Host board\nHostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/user\nIdentitiesOnly yes\n"
        f"UserKnownHostsFile {folder}/known_hosts\nBatchMode yes\nRequestTTY force\n"
    )
    client = f'#!/bin/sh\necho $$ >{folder}/client.pid\nexec {shutil.which("ssh")} -F {folder}/ssh_config "$@"\n'
    executable(folder / "bin/ssh", client)
    with subprocess.Popen([SSHD, "-D", "-e", "-f", folder / "sshd_config"], stderr=subprocess.PIPE) as server:
        try:
            assert b"listening" in (line := server.stderr.readline()), line
            yield Server("ssh://board", folder / "bin", device_bin, cache / "etscope/device")
        finally:
            server.terminate()


def runners_in(folder):
    """The ids of the runners that work below `folder`."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            is_runner = b"./runner" in (process / "cmdline").read_bytes().split(b"\0")
            if is_runner and os.readlink(process / "cwd").startswith(str(folder)):
                found.append(int(process.name))
        except OSError:
            continue
    return found


def until(condition):
    """Wait for what another process does. The limit only ends a test that has failed."""
    for _ in range(2400):
        if result := condition():
            return result
        time.sleep(0.05)
    raise AssertionError("it never happened")
