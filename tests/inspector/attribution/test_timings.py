import pytest

from etscope import Inspector, UsageError
from tests.inspector.attribution.traces import Event, delegate_run, encoded, kernel, operator_run
from tests.stored import stored


def self_times(*blocks):
    return Inspector.open(encoded(*blocks)).table(unit="ns").set_index("name")["self_time"].to_dict()


def test_an_event_keeps_only_the_time_outside_its_children():
    assert self_times(operator_run()) == {"native_call_add.out": 600, "OPERATOR_CALL": 100, "Method::execute": 200}


def test_a_delegates_nested_events_are_not_counted_twice():
    times = self_times(delegate_run(kernel("inner", 3000, 4000), kernel("outer", 2000, 7000)))
    assert times == {"inner": 1000, "outer": 4000, "DELEGATE_CALL": 3000, "Method::execute": 1000}


def test_a_run_may_outlast_a_turn_of_a_32_bit_clock():
    turn, long = 2**32, 3 * 10**9
    run = [
        Event("OPERATOR_CALL", 100, 100 + long),
        Event("OPERATOR_CALL", 100 + long, (100 + 2 * long) % turn, instruction=1),
        Event("Method::execute", 50, (150 + 2 * long) % turn),
    ]
    assert Inspector.open(encoded(run)).table("run", unit="ns")["total_time"].tolist() == [2 * long + 100]


def test_a_run_that_never_finished_is_left_out():
    inspector = Inspector.open(encoded(operator_run(), operator_run(time=9000)[:-1]))
    assert inspector.table("run", unit="ns")["total_time"].tolist() == [900]
    assert any("1 run that never finished" in note for note in inspector.notes)


def test_a_damaged_load_does_not_hide_a_run_that_never_finished():
    damaged_load = [Event("Program::load_method", 2**40, 5)]
    inspector = Inspector.open(encoded(damaged_load, operator_run(), operator_run()[:-1]))
    assert any("1 run that never finished" in note for note in inspector.notes)


def test_warmup_is_per_method():
    assert Inspector.open(stored("two_methods")).table("run", warmup=1)["run"].tolist() == [2, 3, 4]


def test_a_method_that_the_warmup_leaves_out_is_named():
    table = Inspector.open(stored("two_methods")).table("method", warmup=2)
    assert table["method"].tolist() == ["second"] and "leaves no run of first" in " ".join(table.attrs["notes"])


def test_one_method_can_be_chosen():
    assert Inspector.open(stored("two_methods")).table("method", method="second")["runs"].tolist() == [3]


@pytest.mark.parametrize(
    "choice, message",
    [({"method": "third"}, "first, second"), ({"warmup": 3}, ": warmup 3 leaves none"), ({"warmup": -1}, "0 or more")],
)
def test_a_choice_of_no_runs_is_refused(choice, message):
    with pytest.raises(UsageError, match=message):
        Inspector.open(stored("two_methods")).table(**choice)
