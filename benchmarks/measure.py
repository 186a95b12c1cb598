"""Timing and memory, shared by the benchmarks."""

import statistics
import subprocess
import sys
import time

# Linux carries a parent's peak memory into its children, so a small process in between does the measuring.
_MEASURE = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6,
os.waitstatus_to_exitcode(status))
"""


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def interleaved(functions, repeats):
    """The median time of each of {name: function}, taking turns so that they share the machine's moods."""
    rounds = [{name: seconds(function) for name, function in functions.items()} for _ in range(repeats)]
    return {name: statistics.median(each[name] for each in rounds) for name in functions}


def command(*arguments, repeats=3, statuses=(0,)):
    """Median seconds and peak megabytes of `python ARGUMENTS`."""
    call = [sys.executable, "-S", "-c", _MEASURE, sys.executable, *map(str, arguments)]
    results = [subprocess.check_output(call, text=True).split() for _ in range(repeats)]
    if any(int(status) not in statuses for _, _, status in results):
        raise RuntimeError(f"{arguments} failed")
    return statistics.median(float(each[0]) for each in results), max(float(each[1]) for each in results)
