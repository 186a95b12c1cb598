"""Files that are kept in the repository, for tests that need no torch."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests/data"
RELEASE = DATA / "release-0.1.0"  # Written by commit 29f2657; never write these again.


def stored(name):
    """The folder of one of `tests.captures`, as real ExecuTorch wrote it. Do not write into it."""
    return DATA / "captures" / name


def device(name):
    """A capture from another delegate, on a software GPU, an NPU's emulator or the CPU. Do not write into it."""
    return DATA / "devices" / name
