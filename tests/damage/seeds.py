"""The sound files that fuzzing damages."""

import pickle
import shutil
import zipfile

import torch
from torch import nn

from etscope.bundled_program import MethodTestCase, MethodTestSuite, build
from etscope.export import lower
from etscope.program.reader import read_program
from tests import models, oracle
from tests.archives import rezipped


def write_seeds(folder):
    torch.manual_seed(0)
    model = models.Function(lambda conv, x: conv(x).relu().cumsum(1), nn.Conv2d(2, 2, 1))
    inputs = (torch.randn(1, 2, 2, 2),)
    oracle.capture(folder / "real", model, inputs, xnnpack=True, runs=2, debug_bytes=1024)
    for name, file in {"trace": "trace.etdp", "program": "model.pte", "buffer": "debug.bin"}.items():
        shutil.copy(folder / "real" / file, folder / name)
    write_record(folder / "real/model.etrecord", folder / "record", inputs)
    oracle.export(folder / "external", {"forward": models.chain(2, 2)}, external_constants=True)
    next((folder / "external").glob("*.ptd")).rename(folder / "weights")
    build(folder / "program", [MethodTestSuite("forward", [MethodTestCase(inputs)])], folder / "bundle", model=model)
    write_payload(folder / "program", folder / "xnnpack")
    for name in ("fused", "lowbit"):
        write_payload(lower(*models.chain(2, 2), backends=[name]).buffer, folder / name)
    return folder


def write_record(source, target, inputs):
    """With only the graph that is used, and with pickled inputs as ExecuTorch 1.0 writes them."""
    rezipped(source, target, lambda name: None if name.startswith("exported_program") else name)
    with zipfile.ZipFile(target, "a") as archive:
        archive.writestr("representative_inputs", pickle.dumps(inputs))


def write_payload(program, target):
    target.write_bytes(read_program(program).methods["forward"].delegates[0].payload)
