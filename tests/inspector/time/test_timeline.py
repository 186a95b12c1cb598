from etscope import Inspector
from etscope.extensions.extensions import Extensions
from tests.inspector.attribution.traces import NPU_RUN, NpuEvents, encoded, operator_run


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
