"""Mutable buffers, and methods that share them or hold copies, against real ExecuTorch and eager PyTorch."""

import functools

import pytest
import torch

import etscope
from etscope import bundled_program, runtime
from etscope.bundled_program import MethodTestCase, MethodTestSuite
from etscope.files.blob import open_blob
from etscope.program.reader import read_program
from etscope.program.state import is_stateful, methods_sharing_state, mutable_buffers
from etscope.runtime.signature import flatten
from etscope.targets.choosing import Place, target_at
from etscope.targets.job import Call, Instance, Job, Tracing
from tests import sharing
from tests.sharing import INPUTS
from tests.stored import stored

pytestmark = pytest.mark.torch

ORDER = ["write", "read", "write", "read"]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def once(share, names, initial):
        return sharing.export(tmp_path_factory.mktemp("state"), share=share, names=names, initial=initial)

    return lambda *, share, names=False, initial=True: once(share, names, initial)


def outputs_on(runtime_name, folder, scratch, tracing=Tracing.OFF):
    instance = Instance(program=open_blob(folder / "model.pte"), tracing=tracing)
    calls = [Call(instance=instance, method=name, inputs=INPUTS, keeps_outputs=True) for name in ORDER]
    outcome = target_at(Place(runtime=runtime_name)).run(Job(calls=calls), scratch)
    return [flatten(outcome.calls[call].outputs)[0] for call in calls], outcome.instances[instance]


@pytest.mark.parametrize("names", [False, True])
@pytest.mark.parametrize("share", [False, True])
def test_sharing_is_told_from_the_program(exported, share, names):
    # With names, ExecuTorch stores the wrong initial value for a buffer that equals another method's constant.
    program = read_program(exported(share=share, names=names, initial=share or not names) / "model.pte")
    assert sorted(methods_sharing_state(program)) == (["read", "write"] if share else [])


def test_buffers_have_their_names_and_say_whether_they_start_from_a_stored_value(exported):
    def buffers(**how):
        method = read_program(exported(**how) / "model.pte").methods["read"]
        return [(each.name, each.tensor.shape, each.has_initial_value) for each in mutable_buffers(method)]

    assert buffers(share=True, names=True) == [("tally.total", (4,), True), ("tally.reads", (2,), True)]
    assert buffers(share=False, initial=False) == [(None, (2,), False)], "what it only reads is a constant"


@pytest.mark.parametrize("name", ["stateful", "loop", "branch", "two_methods", "conv_xnnpack"])
def test_only_a_program_with_buffers_is_stateful(name):
    assert is_stateful(read_program(stored(name) / "model.pte")) == (name == "stateful")


@pytest.mark.parametrize("runtime_name", ["reference", "executorch"])
def test_methods_that_share_a_buffer_run_as_the_model_does(exported, tmp_path, runtime_name):
    model = sharing.methods()
    outputs, _ = outputs_on(runtime_name, exported(share=True), tmp_path)
    torch.testing.assert_close(outputs, [model[name](*INPUTS) for name in ORDER])


@pytest.mark.parametrize("runtime_name", ["reference", "executorch"])
def test_methods_with_their_own_copies_leave_each_other_alone(exported, tmp_path, runtime_name):
    model = {name: sharing.methods()[name] for name in ORDER}
    outputs, result = outputs_on(runtime_name, exported(share=False), tmp_path, Tracing.TENSORS)
    torch.testing.assert_close(outputs, [model[name](*INPUTS) for name in ORDER])
    inspector = etscope.Inspector.open(result.trace, debug_buffer=result.debug_buffer)
    torch.testing.assert_close(torch.tensor(inspector.tensors(run=3)["value"].iloc[-1].numpy()), outputs[3])


def test_a_late_load_sets_shared_state_back_as_on_executorch(exported):
    from executorch.runtime import Runtime

    def outputs(program):
        program.load_method("write").execute(INPUTS)
        return program.load_method("read").execute(INPUTS)

    path = exported(share=True) / "model.pte"
    torch.testing.assert_close(outputs(runtime.load(path)), outputs(Runtime.get().load_program(path)))


def test_without_sharing_each_load_starts_afresh(exported):
    program = runtime.load(exported(share=False) / "model.pte")
    first = program.load_method("read")
    before = first.execute(INPUTS)
    torch.testing.assert_close(program.load_method("read").execute(INPUTS), before)
    assert first.execute(INPUTS)[0].tolist() == (before[0] + 2).tolist()


@pytest.mark.parametrize("runtime_name", ["reference", "executorch"])
def test_a_bundles_suites_carry_shared_state_in_their_order(exported, tmp_path, runtime_name):
    program = exported(share=True) / "model.pte"
    suites = [MethodTestSuite(name, [MethodTestCase(INPUTS)]) for name in ("write", "read")]
    bundle = bundled_program.build(program, suites, tmp_path / "cases.bpte", model=sharing.methods())
    assert bundle.suites[1].test_cases[0].expected_outputs[0].numpy().tolist() == [(1 + 5) * 5 + 2] * 4
    assert bundled_program.verify(bundle, runtime=runtime_name).passed
    assert not bundled_program.verify(bundle, runtime=runtime_name, reset_state=True).passed


def test_memory_counts_the_shared_arena_once(exported):
    inspector = etscope.Inspector.open(exported(share=True, names=True))
    arenas = inspector.memory("arena")
    assert arenas.query("arena == 2")[["bytes", "peak_bytes"]].values.tolist() == [[32, 24]]
    assert inspector.memory().query("role == 'state'")[["module", "bytes"]].values.tolist() == [
        ["tally", 16],
        ["tally", 8],
    ]
    notes = " ".join(arenas.attrs["notes"])
    assert "read and write share" in notes and "separate copies" not in notes
    for method in ("read", "write"):
        assert inspector.memory("arena", method=method)["arena"].tolist() == [1, 2]


def test_memory_says_when_methods_hold_separate_copies(exported):
    def notes(inspector):
        return " ".join(inspector.memory().attrs["notes"])

    by_record = etscope.Inspector.open(exported(share=False))
    by_program = etscope.Inspector.open(etscope.export.lower(sharing.methods(), dict.fromkeys(ORDER, INPUTS)).buffer)
    for inspector in (by_record, by_program):
        assert "hold separate copies of tally.total, so" in notes(inspector)
    assert "separate copies" not in notes(etscope.Inspector.open(stored("two_methods")))
