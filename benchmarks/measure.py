"""Timing and memory, shared by the benchmarks."""

import statistics
import subprocess
import sys
import time
from typing import NamedTuple

# Linux carries a parent's peak memory into its children, so a small process in between does the measuring.
_MEASURE = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
elapsed = time.perf_counter() - start
bytes_per_unit = 1 if sys.platform == "darwin" else 1024
print(elapsed, usage.ru_maxrss * bytes_per_unit / 1e6, os.waitstatus_to_exitcode(status))
"""


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def interleaved(functions, repeats):
    """The median time of each of {name: function}, taking turns so that they share the machine's moods."""
    rounds = [{name: seconds(function) for name, function in functions.items()} for _ in range(repeats)]
    return {name: statistics.median(times[name] for times in rounds) for name in functions}


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def command(*arguments, repeats=3):
    """The median time and the peak memory of `python ARGUMENTS`."""
    costs = [_once(arguments) for _ in range(repeats)]
    return Cost(
        seconds=statistics.median(cost.seconds for cost in costs), megabytes=max(cost.megabytes for cost in costs)
    )


def _once(arguments):
    call = [sys.executable, "-S", "-c", _MEASURE, sys.executable, *map(str, arguments)]
    elapsed, megabytes, status = subprocess.check_output(call, text=True).split()
    if int(status):
        raise RuntimeError(f"{arguments} failed")
    return Cost(seconds=float(elapsed), megabytes=float(megabytes))
