"""A real export for Cortex-M, whose kernels take their working space from the memory plan."""

from etscope import Inspector
from tests.inspector.attribution.traces import Event, encoded
from tests.stored import DATA

PROGRAM = DATA / "devices/cortex-m/model.pte"  # Four equal 3x3 convolutions, then a 1x1 one.


def test_scratch_lives_during_its_own_instruction_only():
    inspector = Inspector.open(PROGRAM)
    tensors = inspector.memory("tensor")
    scratch = tensors[tensors["tensor"].str.startswith("uint8")].sort_values("first_instruction")
    assert scratch["first_instruction"].tolist() == scratch["last_instruction"].tolist() == [1, 2, 3, 4]
    assert set(scratch["op"]) == {"quantized_conv2d"}
    assert scratch["offset"].duplicated().any()
    assert "state" not in set(tensors["role"])
    assert inspector.memory("arena")["gap_bytes"].item() >= 0


def test_the_programs_operators_suggest_cycles_even_if_only_whole_runs_were_timed():
    inspector = Inspector.open(encoded([Event("Method::execute", 1000, 25_001_000)]), pte=PROGRAM)
    assert inspector.table("run")[["total_time", "unit"]].values.tolist() == [[25_000_000, "cycles"]]
