import pytest

from etscope import Inspector, MismatchError, UsageError
from tests.inspector.attribution.traces import encoded, operator_run
from tests.stored import stored

ORDER = ["first", "second", "second", "first", "second"]


def test_runs_are_matched_to_methods():
    assert Inspector.open(stored("two_methods")).table("run")["method"].tolist() == ORDER


def test_a_stated_method_must_fit_the_instructions():
    with pytest.raises(UsageError, match="cannot be second"):
        Inspector.open(stored("two_methods"), run_methods="second*")


def test_methods_that_look_alike_are_not_guessed():
    inspector = Inspector.open(stored("twins"))
    assert inspector.methods == ["first|second"]
    assert any("`run_methods=`" in note for note in inspector.notes)


def test_methods_that_look_alike_keep_only_what_they_share():
    row = Inspector.open(stored("twins")).table().set_index("op").loc["addmm"]
    assert row["module"] == "steps.0"
    assert row["outputs"] is None


def test_methods_that_look_alike_can_be_named():
    named = Inspector.open(stored("twins"), run_methods="first,second*2,first,second*")
    assert named.table("run")["method"].tolist() == ORDER


def test_a_trace_alone_groups_runs_by_their_instructions():
    inspector = Inspector.open(encoded(operator_run("add"), operator_run("mul"), operator_run("add")))
    assert inspector.table("run")["method"].tolist() == ["(method 1)", "(method 2)", "(method 1)"]


@pytest.mark.parametrize("option, file", [("etrecord", "model.etrecord"), ("pte", "model.pte")])
@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize(
    "traced, other",
    [
        ("conv", "encoder"),
        ("conv", "conv_xnnpack"),
        ("conv_xnnpack", "conv_int8"),
        ("conv_xnnpack", "loop"),
        ("chain", "dynamic"),
        ("dynamic", "chain"),
        ("chain", "wider_chain"),
        ("encoder_int8", "encoder_xnnpack"),
    ],
)
def test_another_models_file_is_refused(traced, other, alone, option, file):
    capture = stored(traced) / "trace.etdp" if alone else stored(traced)
    with pytest.raises(MismatchError, match=other):
        Inspector.open(capture, **{option: stored(other) / file})
