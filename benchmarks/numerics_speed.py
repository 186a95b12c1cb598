"""Numerics beside one eager run, its verdict on real models, and a large bundle beside a file copy."""

import shutil
import tempfile
from pathlib import Path

import torch

from benchmarks import measure, workloads
from etscope import Inspector
from etscope.bundled_program import Bundle, MethodTestCase, MethodTestSuite, build
from etscope.export import lower

LARGE_WIDTH = 10954  # A square float32 matrix of 480 MB.


def verdicts():
    for name in ("resnet", "minilm", "resnet_int8", "minilm_int8"):
        facts = Inspector.open(workloads.captured(name, 1, tensors=True)).numerics().attrs
        print(f"{name}: {facts['verdict']}, coverage {facts['coverage']:.2f}")


def beside_eager():
    folder = workloads.captured("resnet", 1, tensors=True)
    model, inputs = workloads.load("resnet")
    functions = {"eager": lambda: model(*inputs), "numerics": lambda: Inspector.open(folder).numerics()}
    with torch.no_grad():
        times = measure.interleaved(functions, repeats=5)
    peak = measure.command("-m", "etscope", "numerics", folder, repeats=1).megabytes
    imports = measure.command("-c", "import etscope.inspector.numerics.analysis", repeats=1).megabytes
    # The record holds the weights twice, and only one copy is read.
    mapped = megabytes(folder / "model.pte") + megabytes(folder / "model.etrecord") / 2
    print(
        f"ResNet-50: open and numerics {times['numerics']:.2f} s, {times['numerics'] / times['eager']:.1f} "
        f"eager runs; peak {peak:.0f} MB, of which {imports:.0f} is imports and {mapped:.0f} mapped weights"
    )


def large_bundle(scratch):
    layer = torch.nn.Linear(LARGE_WIDTH, LARGE_WIDTH)
    x = torch.randn(1, LARGE_WIDTH)
    program = lower(layer, (x,), store_weights=False).save(scratch) / "model.pte"
    suites = [MethodTestSuite("forward", [MethodTestCase((x,), (layer(x),))])]
    bundle = scratch / "large.bpte"

    def write_and_read():
        bundle.unlink(missing_ok=True)
        build(program, suites, bundle)
        torch.frombuffer(Bundle(bundle).program, dtype=torch.uint8).max()  # Touch every byte.

    def copy():
        (scratch / "copy").unlink(missing_ok=True)
        shutil.copyfile(program, scratch / "copy")

    times = measure.interleaved({"bundle": write_and_read, "copy": copy}, repeats=5)
    print(
        f"{megabytes(bundle):.0f} MB bundle written and read in {times['bundle']:.2f} s, "
        f"{times['bundle'] / times['copy']:.1f}x a file copy"
    )


def megabytes(path):
    return path.stat().st_size / 1e6


if __name__ == "__main__":
    verdicts()
    beside_eager()
    with tempfile.TemporaryDirectory(dir=workloads.DATA) as scratch:
        large_bundle(Path(scratch))
