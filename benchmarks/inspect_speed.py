"""Trace to table, beside ExecuTorch's Inspector."""

import statistics

from executorch.devtools import Inspector as Peer

from benchmarks import measure, workloads
from etscope import Inspector

PEER_COMMAND = (
    "import sys; from executorch.devtools import Inspector; Inspector(sys.argv[1], etrecord=sys.argv[2]).to_dataframe()"
)

if __name__ == "__main__":
    folder = workloads.captured("minilm", 1000)
    events = Inspector.open(folder).table()["calls"].sum()
    ours = [measure.seconds(lambda: Inspector.open(folder).table()) for _ in range(5)]
    theirs = measure.seconds(
        lambda: Peer(str(folder / "trace.etdp"), etrecord=str(folder / "model.etrecord")).to_dataframe()
    )
    print(
        f"MiniLM, 1,000 runs, {events:,} events, in process: "
        f"{statistics.median(ours):.3f} s against {theirs:.1f} s: {theirs / statistics.median(ours):.0f}x"
    )

    folder = workloads.captured("gpt2", 20)
    ours, our_memory = measure.command("-m", "etscope", "inspect", folder)
    theirs, their_memory = measure.command("-c", PEER_COMMAND, folder / "trace.etdp", folder / "model.etrecord")
    print(
        f"distilgpt2, 20 runs, whole command: {ours:.2f} s, {our_memory:.0f} MB against {theirs:.1f} s, "
        f"{their_memory:.0f} MB: {theirs / ours:.1f}x"
    )
