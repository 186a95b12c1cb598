"""Trace to table, beside ExecuTorch's Inspector."""

import statistics

from executorch.devtools import Inspector as Peer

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
    ours = statistics.median(measure.seconds(lambda: Inspector.open(folder).table()) for _ in range(5))
    theirs = measure.seconds(lambda: Peer(trace, etrecord=record).to_dataframe())
    print(f"MiniLM, 1,000 runs, {events:,} events, in process: ", end="")
    print(f"{ours:.3f} s against {theirs:.1f} s: {theirs / ours:.0f}x")


def whole_command():
    folder = workloads.captured("gpt2", 20)
    ours = measure.command("-m", "etscope", "inspect", folder)
    theirs = measure.command("-c", PEER_COMMAND, folder / "trace.etdp", folder / "model.etrecord")
    print(
        f"distilgpt2, 20 runs, whole command: {ours.seconds:.2f} s, {ours.megabytes:.0f} MB against "
        f"{theirs.seconds:.1f} s, {theirs.megabytes:.0f} MB: {theirs.seconds / ours.seconds:.1f}x"
    )


if __name__ == "__main__":
    in_process()
    whole_command()
