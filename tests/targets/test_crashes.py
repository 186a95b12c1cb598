"""ExecuTorch runs in another process, so its crashes are errors that name the layer."""

import os
import re
import signal
import subprocess
from pathlib import Path

import executorch.runtime
import pytest
import torch
from torch import nn

import etscope
from etscope.targets.executorch import script
from etscope.targets.executorch.worker import the_worker
from tests import models, oracle, processes
from tests.machines import needs_qemu, until
from tests.stored import stored

pytestmark = pytest.mark.torch

PACKAGE = Path(executorch.runtime.__file__).parent.parent
KERNEL = """
#include <executorch/runtime/kernel/operator_registry.h>
using namespace executorch::runtime;
static void halve(KernelRuntimeContext&, Span<EValue*> stack) {
  auto x = stack[0]->toTensor(), out = stack[1]->toTensor();
  for (int i = 0; i < x.numel(); i++) {
    if (x.const_data_ptr<float>()[i] < 0) *(volatile int*)nullptr = 0;
    out.mutable_data_ptr<float>()[i] = x.const_data_ptr<float>()[i] / 2;
  }
}
static auto registered = register_kernel(Kernel("crashy::halve.out", halve));
"""


def compiled(output, *arguments):
    include = PACKAGE / "include"
    flags = [f"-I{include}", f"-I{include}/executorch/runtime/core/portable_type/c10", f"-L{PACKAGE}/lib"]
    flags += ["-std=c++17", "-w", "-DC10_USING_CUSTOM_GENERATED_MACROS", "-DET_EVENT_TRACER_ENABLED"]
    flags += [f"-Wl,-rpath,{PACKAGE}/lib", "-Wl,--no-as-needed"]
    subprocess.run(["g++", *flags, *arguments, "-lexecutorch", "-o", output], check=True)
    return output


@pytest.fixture(scope="module")
def crashy(tmp_path_factory):
    """A program whose third layer has a user's own kernel, which crashes on a negative number."""
    folder = tmp_path_factory.mktemp("crashy")
    library = torch.library.Library("crashy", "DEF")
    library.define("halve(Tensor x) -> Tensor")
    library.define("halve.out(Tensor x, *, Tensor(a!) out) -> Tensor(a!)")
    library.impl("halve", lambda x: x / 2, "CompositeExplicitAutograd")
    halve = models.Function(lambda x: torch.ops.crashy.halve(x))
    oracle.export(folder / "in", {"forward": (nn.Sequential(nn.Tanh(), nn.SELU(), halve, nn.Tanh()), (torch.ones(3),))})
    (folder / "kernel.cpp").write_text(KERNEL)
    compiled(folder / "libcrashy.so", "-shared", "-fPIC", folder / "kernel.cpp")
    torch.save(-torch.ones(3), folder / "negative.pt")
    yield folder
    library._destroy()


def test_a_library_that_the_caller_loaded_works_and_its_crash_is_named(crashy, cli, tmp_path):
    run = "run", crashy / "in", "--runtime", "executorch", "-o", tmp_path
    assert "lacks: operators crashy::halve.out" in cli(*run, status=2).err
    torch.ops.load_library(crashy / "libcrashy.so")
    worker = the_worker().start().pid
    said = cli(*run, "--inputs", crashy / "negative.pt", status=2).err
    assert re.search(r"\(crashy::halve.out\) failed in 2 .*[.]py:.*crashed \(SIGSEGV\)", said)
    assert "halve" in cli(*run).out and the_worker().start().pid == worker


def test_a_users_own_build_of_the_runner(crashy, cli, tmp_path):
    source = Path(etscope.__file__).parent / "targets/devices/runner/runner.cpp"
    parts = [f"-lexecutorch_{part}" for part in ("etdump", "kernels_optimized", "threadpool")]
    # It finds this library only beside itself.
    runner = compiled(crashy / "my runner", source, f"-L{crashy}", "-lcrashy", "-pthread", *parts)
    run = "run", crashy / "in", "--runner", runner, "-o", tmp_path
    assert "halve" in cli(*run).out
    said = cli(*run, "--inputs", crashy / "negative.pt", status=2).err
    assert re.search(r"\(crashy::halve.out\) failed in 2 .*crashed \(SIGSEGV\)", said)
    assert "neither a build of" in cli("run", crashy / "in", "--runner", "/bin/sh", "-o", tmp_path, status=2).err


def test_an_output_that_the_tracer_cannot_log():
    model = models.Function(lambda x: (x.sin(), None))
    with pytest.raises(etscope.ExecutionError, match=r"\(SIGABRT\) after its last instruction; .*Output 1 is None"):
        etscope.profile(model, (torch.ones(4),), runtime="executorch", tensors="all", runs=1)


def test_a_full_debug_buffer(monkeypatch):
    monkeypatch.setattr(script, "debug_buffer_bytes", lambda *_: 4096 + 128)
    model = nn.Sequential(nn.Tanh(), nn.Sigmoid(), nn.Tanh())
    with pytest.raises(etscope.ExecutionError, match=r"sigmoid.out\) failed in 1.*SIGABRT.*Ran out of space"):
        etscope.profile(model, (torch.ones(1024),), runtime="executorch", backends=[], tensors="all", runs=1)


@needs_qemu
def test_an_error_on_a_device_names_the_layer():
    model = nn.Sequential(nn.Embedding(4, 4))
    exported = torch.export.export(model, (torch.tensor([1]),))
    with pytest.raises(etscope.ExecutionError, match=r"embedding.out\) failed in 0.*9"):
        etscope.profile(exported, (torch.tensor([9]),), device="qemu", runs=1)


def test_the_callers_thread_count_holds_unless_another_is_given(cli, tmp_path):
    from executorch.extension.pybindings import portable_lib

    run = "run", stored("chain"), "--runtime", "executorch", "-o", tmp_path
    usual = portable_lib._threadpool_get_thread_count()
    portable_lib._unsafe_reset_threadpool(3)
    try:
        assert "with 3 threads" in cli(*run).out and "with 1 thread." in cli(*run, "--threads", 1).out
    finally:
        portable_lib._unsafe_reset_threadpool(usual)


@pytest.mark.parametrize("runtime", ["reference", "executorch"])
def test_a_timeout_spoils_no_later_job(cli, tmp_path, runtime):
    run = "run", stored("conv"), "--runtime", runtime, "-o", tmp_path
    assert "did not finish within" in cli(*run, "--runs", 100_000, "--timeout", 0.01, status=2).err
    cli(*run)


def descendants(process):
    children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
    return [each for child in children for each in (child, *descendants(child))]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_worker_ends_with_its_caller(tmp_path, ending):
    command = [*processes.ETSCOPE, "run", stored("conv"), "--runtime", "executorch", "--runs", "100000", "-o", tmp_path]
    with processes.started(command) as caller:
        until(lambda: any(path.stat().st_size for path in tmp_path.rglob("replies")))
        workers = descendants(caller.pid)
        caller.send_signal(ending)
    assert len(workers) == 2 and caller.returncode != 0
    until(lambda: not any(os.path.exists(f"/proc/{each}/cwd") for each in workers))
