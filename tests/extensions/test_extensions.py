"""A user's operators and backends reach everything that runs a program."""

import pytest

import etscope
from etscope.bundled_program import MethodTestCase, MethodTestSuite, build, verify
from etscope.export import Lowering
from tests.extensions import own_backend
from tests.extensions.own_backend import SineBackend, SineLowering, extensions, make

pytestmark = pytest.mark.torch


@pytest.mark.parametrize(
    "arguments",
    [
        {"backends": [SineLowering]},
        {"backends": [SineLowering, SineBackend]},
        {"backends": ["sine"], "extensions": extensions},
    ],
)
def test_profile_runs_and_replays_what_it_lowered(arguments):
    inspector = etscope.profile(*make(), runs=1, **arguments)
    assert inspector.table().query("kind == 'kernel'")["op"].tolist() == ["sin"]
    table = inspector.numerics()
    assert table.attrs["verdict"] == "match"
    assert table.query("origin == 'replay'")["op"].tolist()[:3] == ["sin", "normalize", "add"]


def test_verify_takes_them(tmp_path):
    model, inputs = make()
    lowered = etscope.export.lower(model, inputs, backends=[SineLowering])
    bundle = build(lowered, [MethodTestSuite("forward", [MethodTestCase(inputs)])], tmp_path / "a.bpte", model=model)
    assert verify(bundle, extensions=extensions).passed
    with pytest.raises(etscope.ExecutionError, match="SineBackend"):
        verify(bundle)


def test_an_operator_may_be_a_plain_function(tmp_path):
    etscope.profile(*make(), runs=1, tensors="all", folder=tmp_path)
    wrong = etscope.Extensions(operators={"torchmine::normalize": lambda x: x * 2})
    assert etscope.Inspector.open(tmp_path, extensions=wrong).numerics().attrs["first_divergence"]["op"] == "normalize"


def test_commands_take_them_from_a_module(cli, tmp_path):
    module = own_backend.__name__
    cli("profile", f"{module}:make", "--backend", "sine", "--runs", 1, "-o", tmp_path / "made")
    assert "--import" in cli("run", tmp_path / "made", "-o", tmp_path / "run", status=2).err
    cli("run", tmp_path / "made", "--import", module, "--runs", 1, "-o", tmp_path / "run")
    cli("numerics", tmp_path / "run", "--import", module)
    cli("bundle", tmp_path / "made/model.pte", "--model", f"{module}:make", "-o", tmp_path / "a.bpte")
    cli("verify", tmp_path / "a.bpte", "--import", module)


def test_a_lowering_that_nothing_can_run_is_refused_before_the_export():
    class Lonely(Lowering):
        id, name = "LonelyBackend", "lonely"
        partition = preprocess = None

    with pytest.raises(etscope.UsageError, match="no Backend has that id"):
        etscope.profile(*make(), backends=[Lonely])


def test_an_instance_is_refused():
    with pytest.raises(etscope.UsageError, match="not an instance"):
        etscope.Extensions(backends=[SineBackend()])


def test_a_backend_needs_a_name():
    class Nameless(Lowering):
        id = "NamelessBackend"

    with pytest.raises(etscope.UsageError, match="Nameless has no `name`"):
        etscope.profile(*make(), backends=[Nameless])
