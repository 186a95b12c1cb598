"""SmolLM2 from `export_llm`, beside ExecuTorch's Inspector. It reuses the captures of `examples/smollm2.py FOLDER`."""

import sys
import tempfile
from pathlib import Path

from benchmarks import measure
from benchmarks.inspect_speed import PEER_READING

SPARE_MEGABYTES = 500  # Numerics may take this, besides twice the record's size.


def main(folder):
    timed = folder / "timed"
    record = timed / "model.etrecord"
    theirs = measure.command("-c", PEER_READING, timed / "trace.etdp", record, repeats=1)
    print(f"ExecuTorch's Inspector: {theirs.seconds:.0f} s, {theirs.megabytes:.0f} MB")
    with tempfile.TemporaryDirectory() as scratch:
        for name, *flags in (["inspect"], ["triage"], ["report", "-o", f"{scratch}/report.html"]):
            ours = measure.command("-m", "etscope", name, timed, *flags)
            print(f"{name}: {ours.seconds:.1f} s, {ours.megabytes:.0f} MB: {theirs.seconds / ours.seconds:.1f}x")
    checked = measure.command("-m", "etscope", "numerics", folder / "checked", repeats=1)
    allowed = 2 * record.stat().st_size / 1e6 + SPARE_MEGABYTES
    print(f"numerics: {checked.seconds:.0f} s, {checked.megabytes:.0f} MB of the {allowed:.0f} allowed")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
