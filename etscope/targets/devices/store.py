"""etscope's folder on a device. Files stay there under their checksums, so that the next job need not send them."""

import hashlib
import re
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from etscope.errors import ExecutionError
from etscope.files.blob import Blob
from etscope.targets.devices.shell import OR_FAIL, Shell

_KEPT_BYTES = 1 << 30  # The most to keep of files that this job does not use.
_SPARE_BYTES = 4 << 20  # A disk is never filled to its last block.
# Only names of these two forms are ever removed. MD5 is the one checksum that every device can compute.
_STORED = re.compile(r"^(\d+) (\d+) ([0-9a-f]{32})\.stored$", re.MULTILINE)
_JOB_PATTERN = "job-????????????????.links"


@dataclass(frozen=True, order=True)
class _StoredFile:
    last_used: int
    bytes: int
    checksum: str


class Store:
    def __init__(self, shell: Shell, device: str, home: str) -> None:
        self._shell = shell
        self._device = device
        self._job = f"job-{secrets.token_hex(8)}.links"
        self._home = shell.run(f"umask 077; mkdir -p {home} && cd {home} && pwd {OR_FAIL}").removesuffix("\n")
        # The shell removes the job's folder however it ends. Only a loss of power leaves one, for a later job.
        shell.run(
            f"home=$PWD; trap 'cd \"$home\" && rm -rf {self._job}' EXIT; trap exit HUP INT PIPE TERM; "
            f"find . -maxdepth 1 -name '{_JOB_PATTERN}' -mtime +1 -exec rm -rf {{}} ';' 2>/dev/null; "
            f"mkdir {self._job} {OR_FAIL}"
        )

    def link(self, files: Mapping[str, Blob], upload: Callable[[Blob, str], None]) -> None:
        """Leave the shell in a new folder that has these files."""
        checksums = {name: hashlib.md5(blob.data, usedforsecurity=False).hexdigest() for name, blob in files.items()}
        wanted = {checksums[name]: blob for name, blob in files.items()}
        missing = self._missing(wanted)
        self._make_room(wanted, sum(len(blob.data) for blob in missing.values()))
        for checksum, blob in missing.items():
            upload(blob, f"{self._home}/{self._job}/part")
            self._shell.run(f"chmod 700 {self._job}/part && mv -f {self._job}/part {checksum}.stored {OR_FAIL}")
        if damaged := self._missing(missing):
            cause = f"{next(iter(damaged.values())).name} arrived damaged, or the device has no `md5sum` to check it"
            raise ExecutionError(self._device, cause, "Check its storage and the connection, and try again.")
        links = " && ".join(f"ln -s ../{checksum}.stored {name}" for name, checksum in checksums.items())
        self._shell.run(f"touch {_names(wanted)} && cd {self._job} && {links} {OR_FAIL}")

    def _missing(self, files: Mapping[str, Blob]) -> dict[str, Blob]:
        """A file that a failing card has spoiled is missing too."""
        listing = self._shell.run(f"md5sum {_names(files)} 2>/dev/null") if files else ""
        whole = re.findall(r"^([0-9a-f]{32}) +\*?\1\.stored$", listing, re.MULTILINE)
        return {checksum: blob for checksum, blob in files.items() if checksum not in whole}

    def _make_room(self, wanted: Mapping[str, Blob], needed: int) -> None:
        if not needed:
            return
        listing = self._shell.run("stat -c '%Y %s %n' *.stored 2>/dev/null")
        stored = [_StoredFile(int(time), int(size), checksum) for time, size, checksum in _STORED.findall(listing)]
        others = sorted((file for file in stored if file.checksum not in wanted), reverse=True)
        room = _KEPT_BYTES
        if (free := self._free_bytes()) is not None:
            available = free + sum(file.bytes for file in others) - _SPARE_BYTES
            if needed > available:
                cause = f"it is full: this job needs {needed:,} bytes, and {self._home} has {max(available, 0):,}"
                raise ExecutionError(self._device, cause, "Free some space there.")
            room = min(room, available - needed)
        for file in others:
            room -= file.bytes
            if room < 0:
                self._shell.run(f"rm -f {file.checksum}.stored")

    def _free_bytes(self) -> int | None:
        match = re.search(r"\s(\d+)\s+\d+%\s", self._shell.run("df -Pk . 2>/dev/null"))
        return int(match[1]) * 1024 if match else None


def _names(files: Mapping[str, Blob]) -> str:
    return " ".join(f"{checksum}.stored" for checksum in files)
