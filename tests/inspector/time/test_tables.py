import pytest

from etscope import Inspector, UsageError
from etscope.inspector.time.modules import match_module
from tests.stored import stored


def test_an_operator_has_its_shapes():
    row = Inspector.open(stored("conv")).table().set_index("module").loc["stages.1.squeeze"]
    assert row["inputs"] == "float32[1,12,8,8], float32[6,12,1,1], float32[6]"
    assert row["outputs"] == "float32[1,6,8,8]"


def test_a_module_does_not_swallow_those_whose_names_begin_like_it():
    inspector = Inspector.open(stored("chain"))
    own_events = inspector.table().query("module == 'steps.1'")
    totals = inspector.table("module").set_index("module")["total_time"]
    assert totals["steps.1"] == pytest.approx(own_events["self_time"].sum())
    assert totals["steps"] == pytest.approx(sum(totals[f"steps.{number}"] for number in range(12)))


def test_a_group_merges_its_modules():
    inspector = Inspector.open(stored("chain"))
    apart = inspector.table("module").set_index("module")
    merged = inspector.table("module", group="steps.*").set_index("module")
    assert merged["self_time"]["steps.*"] == pytest.approx(apart["total_time"]["steps"])


def test_branches_are_weighted_by_how_often_they_ran():
    table = Inspector.open(stored("branch") / "trace.etdp").table().set_index("op")
    assert table["method"].nunique() == 1
    assert table["calls"][["exp", "sqrt"]].tolist() == [3, 1]
    assert table["self_time"]["sqrt"] == pytest.approx(table["p50"]["sqrt"] / 4)


def test_top_counts_within_each_method():
    inspector = Inspector.open(stored("two_methods"))
    costliest = inspector.table().groupby("method")["self_time"].max()
    assert inspector.table(top=1).set_index("method")["self_time"].to_dict() == costliest.to_dict()


@pytest.mark.parametrize(
    "module, pattern, fits",
    [("a.1.b", "a.*", True), ("a", "a.*", False), ("a.10", "a.1", False), ("a[0]", "a[0]", True), ("a", "", True)],
)
def test_a_pattern_matches_whole_parts_of_a_name(module, pattern, fits):
    assert match_module(module, pattern) == fits


@pytest.mark.parametrize(
    "arguments, subject",
    [
        ({"by": "layer"}, "by"),
        ({"top": 0}, "top"),
        ({"unit": "cycles"}, "unit"),
        ({"by": "op", "group": "steps.*"}, "group"),
        ({"by": "module", "group": "absent.*"}, "group"),
    ],
)
def test_a_wrong_argument_is_named_as_python_spells_it(arguments, subject):
    with pytest.raises(UsageError) as caught:
        Inspector.open(stored("chain")).table(**arguments)
    assert caught.value.subject == subject
    assert "--" not in str(caught.value)
