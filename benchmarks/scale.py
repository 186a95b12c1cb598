"""Ten times the events, and ten times the graph: how much more time and memory does each command take?"""

import tempfile
from pathlib import Path

import etscope
from benchmarks import measure, workloads
from etscope import Inspector
from etscope.export import lower
from tests import models, oracle


def deep(blocks):
    folder = workloads.DATA / f"encoder-{blocks}"
    if not (folder / "trace.etdp").exists():
        model, inputs = models.encoder(depth=blocks)
        oracle.run(lower(model, inputs).save(folder), [("forward", inputs)] * 40)
    return folder


def jobs(folder, page):
    return {
        "inspect": (lambda: repr(Inspector.open(folder)), [folder]),
        "triage": (lambda: Inspector.open(folder).triage(), [folder]),
        "diff": (lambda: etscope.diff(folder, folder), [folder, folder]),
        "report": (lambda: etscope.visualization.write_report(Inspector.open(folder), page), [folder, "-o", page]),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for small, large in (
            (workloads.captured("minilm", 1000), workloads.captured("minilm", 10_000)),
            (deep(12), deep(120)),
        ):
            size, table = (large / "trace.etdp").stat().st_size / 1e6, Inspector.open(large).table()
            print(
                f"{large.name}: {table['calls'].sum():,} events, {table['instruction'].max() + 1:,} instructions, "
                f"{size:.0f} MB; allowed {3 * size + 200:.0f} MB"
            )
            few, many = (jobs(folder, Path(scratch, "report.html")) for folder in (small, large))
            for name in few:
                times = measure.interleaved({"small": few[name][0], "large": many[name][0]}, 3)
                (short, _), (long, peak) = (
                    measure.command("-m", "etscope", name, *each[name][1], repeats=1) for each in (few, many)
                )
                print(
                    f"  {name}: in process {times['large']:.2f} s, {times['large'] / times['small']:.1f}x; "
                    f"whole command {long:.1f} s, {long / short:.1f}x, {peak:.0f} MB"
                )
        for name in ("resnet", "gpt2"):
            etscope.visualization.write_report(
                Inspector.open(workloads.captured(name, 20)), page := Path(scratch, "report.html")
            )
            print(f"{name}: the report is {page.stat().st_size / 1e6:.2f} MB")
