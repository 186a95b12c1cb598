from etscope import Inspector
from tests.inspector.attribution.traces import encoded, load, operator_run
from tests.stored import stored


def load_times(inspector):
    return inspector.table("method", unit="ns")["load_time"]


def test_a_real_capture_has_a_load_for_each_method():
    assert (load_times(Inspector.open(stored("two_methods"))) > 0).all()


def test_every_load_is_the_only_methods():
    assert load_times(Inspector.open(encoded(load(40), load(60), operator_run()))).tolist() == [50]


def test_a_load_belongs_to_the_run_that_follows_it():
    inspector = Inspector.open(encoded(load(40), operator_run("add"), load(70), operator_run("mul")))
    assert load_times(inspector).tolist() == [40, 70]


def test_loads_side_by_side_are_not_guessed():
    inspector = Inspector.open(encoded(load(40), load(70), operator_run("add"), operator_run("mul")))
    assert load_times(inspector).isna().all()
    assert any("2 method loads cannot be told apart" in note for note in inspector.notes)
