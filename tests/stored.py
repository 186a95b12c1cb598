"""Files that are kept in the repository, for tests that need no torch."""

from pathlib import Path

DATA = Path(__file__).parent / "data"
RELEASE = DATA / "release-0.1.0"  # Written by commit 29f2657; never write these again.
