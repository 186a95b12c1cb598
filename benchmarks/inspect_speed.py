"""Trace to table, beside ExecuTorch's Inspector."""

import compileall
import statistics

from executorch.devtools import Inspector as Peer

import etscope
from benchmarks import measure, workloads
from etscope import Inspector

PEER_COMMAND = (
    "import sys; from executorch.devtools import Inspector; Inspector(sys.argv[1], etrecord=sys.argv[2]).to_dataframe()"
)


def in_process():
    folder = workloads.captured("minilm", 1000)
    trace = str(folder / "trace.etdp")
    record = str(folder / "model.etrecord")
    events = Inspector.open(folder).table()["calls"].sum()

    def our_times():
        return [measure.seconds(lambda: Inspector.open(folder).table()) for _ in range(20)]

    before = our_times()  # And after, so that the two share the machine's moods.
    theirs = measure.seconds(lambda: Peer(trace, etrecord=record).to_dataframe())
    ours = statistics.median(before + our_times())
    print(f"MiniLM, 1,000 runs, {events:,} events, in process: ", end="")
    print(f"{ours:.3f} s against {theirs:.1f} s: {theirs / ours:.0f}x")


def whole_command():
    folder = workloads.captured("gpt2", 20)
    compileall.compile_dir(etscope.__path__[0], quiet=1)  # As pip does, and did for the peer.
    ours = measure.command("-m", "etscope", "inspect", folder, repeats=15)
    theirs = measure.command("-c", PEER_COMMAND, folder / "trace.etdp", folder / "model.etrecord")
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
