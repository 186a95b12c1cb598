"""Files that are kept in the repository, for tests that need no torch."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests/data"
# Each folder holds what the released commit of that name wrote. Never write these again.
RELEASES = sorted((DATA / "releases").iterdir())
RELEASE = DATA / "releases/29f2657"  # Version 1 of every format.
RELEASE_2 = DATA / "releases/a3c39a7"  # Version 2 of `capture.json` and of the baseline.


def stored(name):
    """The folder of one of `tests.captures`, as real ExecuTorch wrote it. Do not write into it."""
    return DATA / "captures" / name


def device(name):
    """A capture from another delegate, on a software GPU, an NPU's emulator or the CPU. Do not write into it."""
    return DATA / "devices" / name
