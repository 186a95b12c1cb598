from etscope import Inspector
from etscope.extensions.extensions import Extensions
from tests.inspector.attribution.traces import NPU_RUN, Event, NpuEvents, encoded, operator_run


def test_the_median_run_is_laid_out_parents_first():
    runs = [operator_run(time=time) for time in (9000, 100, 600)]
    table = Inspector.open(encoded(*runs)).timeline(unit="ns")
    assert set(table["run"]) == {2}
    assert table["level"].tolist() == ["run", "instruction", "operator"]
    assert table["start"].tolist() == [0, 100, 150]
    assert table["duration"].tolist() == [900, 700, 600]


def test_bare_durations_are_laid_end_to_end():
    table = Inspector.open(encoded(NPU_RUN), extensions=Extensions(backends=[NpuEvents])).timeline()
    assert table.query("clock == 'npu'")["start"].tolist() == [0, 3000]


def test_a_run_that_outlasts_a_turn_of_a_32_bit_clock_keeps_its_length_and_order():
    turn, long = 2**32, 3 * 10**9
    run = [
        Event("OPERATOR_CALL", 100, 100 + long),
        Event("OPERATOR_CALL", 100 + long, (100 + 2 * long) % turn, instruction=1),
        Event("OPERATOR_CALL", (100 + 2 * long) % turn, (120 + 2 * long) % turn, instruction=2),
        Event("Method::execute", 50, (150 + 2 * long) % turn),
    ]
    table = Inspector.open(encoded(run)).timeline()
    assert table["start"].tolist() == [0, 50, 50 + long, 50 + 2 * long]
    assert table["duration"].tolist() == [2 * long + 100, long, long, 20]
