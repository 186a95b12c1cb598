"""Numerics beside one eager run, its verdict on real models, and a large bundle beside a file copy."""

import shutil
import tempfile
from pathlib import Path

import torch

from benchmarks import measure, workloads
from etscope import Inspector
from etscope.bundled_program import Bundle, MethodTestCase, MethodTestSuite, build
from etscope.export import lower

if __name__ == "__main__":
    for name in ("resnet", "minilm", "resnet_int8", "minilm_int8"):
        facts = Inspector.open(workloads.captured(name, 1, tensors=True)).numerics().attrs
        print(f"{name}: {facts['verdict']}, coverage {facts['coverage']:.2f}")

    folder, (model, inputs) = workloads.captured("resnet", 1, tensors=True), workloads.load("resnet")
    with torch.no_grad():
        times = measure.interleaved(
            {"eager": lambda: model(*inputs), "numerics": lambda: Inspector.open(folder).numerics()}, 5
        )
    _, peak = measure.command("-m", "etscope", "numerics", folder, repeats=1)
    _, floor = measure.command("-c", "import etscope.inspector.numerics.analysis", repeats=1)
    mapped = ((folder / "model.pte").stat().st_size + (folder / "model.etrecord").stat().st_size / 2) / 1e6
    print(
        f"ResNet-50: open and numerics {times['numerics']:.2f} s, {times['numerics'] / times['eager']:.1f} "
        f"eager runs; peak {peak:.0f} MB, of which {floor:.0f} is imports and {mapped:.0f} mapped weights"
    )

    with tempfile.TemporaryDirectory(dir=workloads.DATA) as scratch:
        layer, x = torch.nn.Linear(10954, 10954), torch.randn(1, 10954)
        program, path = lower(layer, (x,), store_weights=False).save(scratch) / "model.pte", Path(scratch, "large.bpte")
        suites = [MethodTestSuite("forward", [MethodTestCase((x,), (layer(x),))])]

        def write_and_read():
            path.unlink(missing_ok=True)
            build(program, suites, path)
            torch.frombuffer(Bundle(path).program, dtype=torch.uint8).max()  # Touch every byte.

        def copy():
            Path(scratch, "copy").unlink(missing_ok=True)
            shutil.copyfile(program, Path(scratch, "copy"))

        times = measure.interleaved({"bundle": write_and_read, "copy": copy}, 5)
        print(
            f"{path.stat().st_size / 1e6:.0f} MB bundle written and read in {times['bundle']:.2f} s, "
            f"{times['bundle'] / times['copy']:.1f}x a file copy"
        )
