"""A bursty load, like other jobs on a CI runner: `with bursty(): ...`."""

import os
import subprocess
import sys
from contextlib import contextmanager

# It computes, copies or rests, for 50 ms to 2 s at a time.
_ONE_NEIGHBOUR = """
import os, random, time
import numpy as np
parent, matrix, block = os.getppid(), np.ones((256, 256), "f"), np.ones(64 << 20, "b")
while os.getppid() == parent:
    end = time.monotonic() + 0.05 * 40 ** random.random()
    work = random.choice([lambda: matrix @ matrix, block.copy, *[lambda: time.sleep(0.01)] * 2])
    while time.monotonic() < end:
        work()
"""


@contextmanager
def bursty():
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    neighbours = [
        subprocess.Popen([sys.executable, "-c", _ONE_NEIGHBOUR], env=environment) for _ in range(os.cpu_count())
    ]
    try:
        yield
    finally:
        for neighbour in neighbours:
            neighbour.kill()
            neighbour.wait()
