"""A stand-in for `executor_runner`, which the wheel does not ship: its flags, log and files, on the real runtime."""

import sys

import numpy as np
import pytest

from etscope import Inspector
from tests.machines import executable

pytestmark = pytest.mark.torch

STAND_IN = """
import argparse, pathlib, torch
from executorch.runtime import Runtime
parser = argparse.ArgumentParser()
for flag in "model_path inputs output_file method_name num_executions".split():
    parser.add_argument("--" + flag)
flags = parser.parse_args()
program = Runtime.get().load_program(flags.model_path, enable_etdump=True)
method = program.load_method(flags.method_name)
inputs = []
for place, name in enumerate(flags.inputs.split(",")):
    kind = method.metadata.input_tensor_meta(place)
    dtype = {4: torch.int64, 6: torch.float32}[kind.dtype()]
    inputs.append(torch.frombuffer(bytearray(open(name, "rb").read()), dtype=dtype).reshape(kind.sizes()))
for turn in range(int(flags.num_executions)):
    outputs = method.execute(inputs)
    print(f"I 00:00:00.1 executorch:executor_runner.cpp:781] Iteration {turn + 1} of {flags.num_executions}: 0.5 ms")
for place, output in enumerate(outputs):
    pathlib.Path(f"{flags.output_file}-{place}.bin").write_bytes(output.numpy().tobytes())
program.write_etdump_result_to_file("model.etdump", None)
"""


@pytest.fixture
def runner(tmp_path):
    return executable(tmp_path / "bin/executor_runner", f"#!{sys.executable}\n{STAND_IN}")


def test_it_traces_one_method(cli, real, runner, tmp_path):
    capture = real("conv_xnnpack")
    np.save(tmp_path / "x.npy", capture.calls[0][1][0])
    cli("run", capture.folder, "--runner", runner, "--inputs", tmp_path / "x.npy", "--runs", 4, "-o", tmp_path / "out")
    inspector = Inspector.open(tmp_path / "out")
    assert len(inspector.table("run")) == 4 and "untraced_time" not in inspector.table("method")
    saved = np.load(tmp_path / "out/calls.npz")["0/forward/out0"]
    np.testing.assert_allclose(saved, capture.outputs[0][0], rtol=1e-5)


@pytest.mark.parametrize(
    "name, flags, message",
    [("two_methods", [], "repeats one method"), ("chain", ["--tensors", "all"], "captures no tensors")],
)
def test_what_it_cannot_do_is_refused(cli, real, runner, tmp_path, name, flags, message):
    assert message in cli("run", real(name).folder, "--runner", runner, *flags, "-o", tmp_path / "out", status=2).err
