"""What a second `etscope run --device` costs beyond the model's own time, beside ExecuTorch's Python runtime."""

import json
import os
import tempfile
from pathlib import Path

from benchmarks import measure
from etscope import Inspector, demo
from tests import machines

PROGRAM = Path(demo.__file__).parent / "capture/model.pte"
WARMUP, RUNS = 3, 20
PEER = f"""
import sys, torch
from executorch.runtime import Runtime
program = Runtime.get().load_program(sys.argv[1], enable_etdump=True)
method = program.load_method("forward")
inputs = [torch.ones(method.metadata.input_tensor_meta(0).sizes())]
for _ in range({WARMUP + RUNS}):
    method.execute(inputs)
program.write_etdump_result_to_file(sys.argv[2], None)
"""


def models_own_seconds(folder):
    """Its loads and runs, untraced and traced."""
    untraced = json.loads((folder / "capture.json").read_text())["untraced_seconds"]
    traced = Inspector.open(folder).table("method", unit="s").iloc[0]
    return (sum(untraced) / RUNS + traced["total_time"]) * (WARMUP + RUNS) + 2 * traced["load_time"]


def main(scratch):
    peer = measure.command("-c", PEER, PROGRAM, scratch / "trace.etdp")
    print(f"A script on ExecuTorch's Python runtime: {peer.seconds:.2f} s")
    with machines.sshd(scratch) as server:
        os.environ["PATH"] = f"{server.bin}:{os.environ['PATH']}"
        for device in ("qemu", server.device):
            run = "-m", "etscope", "run", PROGRAM, "--device", device, "-o", scratch / "capture"
            first = measure.command(*run, repeats=1)
            later = measure.command(*run, repeats=5)
            beyond = later.seconds - models_own_seconds(scratch / "capture")
            print(
                f"{device}: first {first.seconds:.1f} s; later {later.seconds:.2f} s, of which {beyond:.2f} s is "
                f"beyond the model's time: {beyond / peer.seconds:.2f}x the script"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder  # So that the first run builds the runner.
        main(Path(folder))
