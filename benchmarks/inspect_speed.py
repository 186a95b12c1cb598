"""Trace to table, beside ExecuTorch's Inspector."""

import compileall
import statistics
import subprocess
import sys

import etscope
from benchmarks import measure, workloads
from etscope import Inspector

TURNS = 3
_TIMED = "import sys, time; {}; start = time.perf_counter(); {}; print(time.perf_counter() - start)"
OUR_READING = _TIMED.format("from etscope import Inspector", "Inspector.open(sys.argv[1]).table()")
PEER_READING = _TIMED.format(
    "from executorch.devtools import Inspector", "Inspector(sys.argv[1], etrecord=sys.argv[2]).to_dataframe()"
)


def first_reading(script, *arguments):
    return float(
        subprocess.check_output([sys.executable, "-c", script, *map(str, arguments)], stderr=subprocess.DEVNULL)
    )


def in_process():
    """Each side's first reading in a new process, after its imports. They take turns, to share the machine's moods."""
    folder = workloads.captured("minilm", 1000)
    events = Inspector.open(folder).table()["calls"].sum()
    ours, theirs = [], []
    for _ in range(TURNS):
        ours += [first_reading(OUR_READING, folder) for _ in range(5)]
        theirs.append(first_reading(PEER_READING, folder / "trace.etdp", folder / "model.etrecord"))
    ours, theirs = statistics.median(ours), statistics.median(theirs)
    print(f"MiniLM, {events:,} events, first reading: {ours:.3f} s against {theirs:.1f} s: {theirs / ours:.0f}x")


def whole_command():
    folder = workloads.captured("gpt2", 20)
    compileall.compile_dir(etscope.__path__[0], quiet=1)  # As pip does, and did for the peer.
    ours = measure.command("-m", "etscope", "inspect", folder, repeats=15)
    theirs = measure.command("-c", PEER_READING, folder / "trace.etdp", folder / "model.etrecord")
    print(
        f"distilgpt2, 20 runs, whole command: {ours.seconds:.2f} s, {ours.megabytes:.0f} MB against "
        f"{theirs.seconds:.1f} s, {theirs.megabytes:.0f} MB: {theirs.seconds / ours.seconds:.1f}x"
    )


def short_commands():
    program = workloads.exported("gpt2") / "model.pte"
    for arguments in (["--help"], ["info", program]):
        print(f"{arguments[0]}: {measure.command('-m', 'etscope', *arguments, repeats=15).seconds:.2f} s")


if __name__ == "__main__":
    in_process()
    whole_command()
    short_commands()
