"""Damaged inputs for each parser, in a process of its own under a 1 GB memory cap: `[COUNT]`."""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.damage.seeds import write_seeds
from tests.fuzzing import PARSERS

TABLES_EVERY = "50"  # One input in so many, if it parses, goes on through the Inspector's tables.

if __name__ == "__main__":
    count = sys.argv[1] if sys.argv[1:] else "100000"
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        write_seeds(Path(folder))
        commands = [[sys.executable, "-m", "tests.fuzzing", folder, parser, count, TABLES_EVERY] for parser in PARSERS]
        sys.exit(any(list(pool.map(subprocess.call, commands))))
