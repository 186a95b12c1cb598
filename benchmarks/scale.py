"""Ten times the events, and ten times the graph: how much more time and memory does each command take?"""

import tempfile
from functools import partial
from pathlib import Path

import etscope
from benchmarks import measure, workloads
from etscope import Inspector
from etscope.export import lower
from etscope.visualization import write_report
from tests import models, oracle

# The aim for peak memory: a few times the trace, and room for the imports.
ALLOWED_TRACE_SIZES = 3
ALLOWED_EXTRA_MB = 200


def deep(blocks):
    folder = workloads.DATA / f"encoder-{blocks}"
    if not (folder / "trace.etdp").exists():
        model, inputs = models.encoder(depth=blocks)
        oracle.run(lower(model, inputs).save(folder), [("forward", inputs)] * 40)
    return folder


def in_process(command, folder, page):
    if command == "inspect":
        repr(Inspector.open(folder))
    elif command == "triage":
        Inspector.open(folder).triage()
    elif command == "diff":
        etscope.diff(folder, folder)
    else:
        write_report(Inspector.open(folder), page)


def whole_command(command, folder, page):
    more = {"diff": [folder], "report": ["-o", page]}.get(command, [])
    return measure.command("-m", "etscope", command, folder, *more, repeats=1)


def compare(small, large, page):
    size = (large / "trace.etdp").stat().st_size / 1e6
    table = Inspector.open(large).table()
    print(
        f"{large.name}: {table['calls'].sum():,} events, {table['instruction'].max() + 1:,} instructions, "
        f"{size:.0f} MB; allowed {ALLOWED_TRACE_SIZES * size + ALLOWED_EXTRA_MB:.0f} MB"
    )
    for command in ("inspect", "triage", "diff", "report"):
        jobs = {folder: partial(in_process, command, folder, page) for folder in (small, large)}
        times = measure.interleaved(jobs, repeats=3)
        short = whole_command(command, small, page)
        long = whole_command(command, large, page)
        print(
            f"  {command}: in process {times[large]:.2f} s, {times[large] / times[small]:.1f}x; "
            f"whole command {long.seconds:.1f} s, {long.seconds / short.seconds:.1f}x, {long.megabytes:.0f} MB"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        page = Path(scratch, "report.html")
        compare(workloads.captured("minilm", 1000), workloads.captured("minilm", 10_000), page)
        compare(deep(12), deep(120), page)
        for name in ("resnet", "gpt2"):
            write_report(Inspector.open(workloads.captured(name, 20)), page)
            print(f"{name}: the report is {page.stat().st_size / 1e6:.2f} MB")
