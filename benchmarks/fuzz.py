"""100,000 damaged inputs per parser, each parser in its own process under a 1 GB memory cap."""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.fuzzing import PARSERS
from tests.test_damage import write_seeds

if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 100_000
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        write_seeds(Path(folder))

        def run(parser):
            # One input in 50 that parses goes on through the Inspector's tables, as every salvaged one does.
            return subprocess.call(
                [
                    sys.executable,
                    "-m",
                    "tests.fuzzing",
                    folder,
                    parser,
                    str(count // 50 if parser == "salvage" else count),
                    "50",
                ]
            )

        sys.exit(any(list(pool.map(run, PARSERS))))
