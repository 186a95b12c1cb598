"""Every target carries out a job alike."""

from dataclasses import replace

import pytest
import torch

import etscope
from etscope.files.blob import open_blob
from etscope.runtime.signature import flatten
from etscope.targets.choosing import Place, target_at
from etscope.targets.executorch import worker
from etscope.targets.job import Call, Instance, Job, Tracing
from tests import models, processes
from tests.stored import stored

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("runtime", ["reference", "executorch"])
def test_instances_have_their_own_state_and_trace(real, tmp_path, runtime):
    capture = real("stateful")
    traced = Instance(program=open_blob(capture.folder / "model.pte"), tracing=Tracing.TIMES)
    plain = replace(traced, tracing=Tracing.OFF)
    calls = [
        Call(instance=instance, method=method, inputs=inputs, keeps_outputs=True, is_warmup=number == 0)
        for number, (method, inputs) in enumerate(capture.calls)
        for instance in (traced, plain)
    ]
    outcome = target_at(Place(runtime=runtime)).run(Job(calls=calls), tmp_path)
    for instance in (traced, plain):
        outputs = [outcome.calls[call].outputs for call in calls if call.instance is instance]
        torch.testing.assert_close(list(map(flatten, outputs)), capture.outputs)
    assert outcome.instances[plain].trace is None
    assert len(etscope.Inspector.open(outcome.instances[traced].trace).table("run")) == len(capture.calls) - 1


def test_capture_that_would_corrupt_the_real_trace_is_refused():
    model, (x,) = models.chain(4, 4)
    with pytest.raises(etscope.UsageError, match="^the exported program: .*bfloat16"):
        etscope.profile(model.bfloat16(), (x.bfloat16(),), runtime="executorch", backends=[], tensors="all", runs=1)


def test_a_wheel_without_the_tracer_is_explained(monkeypatch):
    patch = "import executorch.runtime as r; r.Program.write_etdump_result_to_file = lambda *_: None; serve()"
    monkeypatch.setattr(worker, "_START", worker._START.replace("; serve()", f"; {patch}"))
    worker.the_worker().stop()
    try:
        with pytest.raises(etscope.ExecutionError, match="built without the event tracer"):
            etscope.profile(*models.chain(4, 4), runtime="executorch", runs=1)
    finally:
        worker.the_worker().stop()


def test_a_file_that_executorch_cuts_short_is_an_error(tmp_path):
    """It does not check its writes. The limit passes the model's files, and cuts the trace or the debug buffer."""
    code = """if True:
        import resource, sys
        from etscope.cli.main import main
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        for options in (["--runs", "100"], ["--runs", "1", "--tensors", "all"]):
            try:
                main(["run", sys.argv[1], "--runtime", "executorch", "--warmup", "0", "-o", sys.argv[2], *options])
            except SystemExit as stop:
                print(stop.code)
    """
    done = processes.python(code, stored("conv"), tmp_path / "out")
    assert done.stdout == "2\n2\n"
    assert done.stderr.count(f"{tmp_path / 'out'}: cannot be written (File too large)") == 2
    assert not (tmp_path / "out").exists()
