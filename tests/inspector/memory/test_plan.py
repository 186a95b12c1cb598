import pytest

from etscope import Inspector
from etscope.inspector.memory.plan import TensorRole, memory_plan
from etscope.inspector.opening import open_profile
from tests.stored import stored

CAPTURES = ["conv", "encoder", "encoder_xnnpack", "stateful", "loop"]


def plan_of(name):
    return memory_plan(open_profile(stored(name)), None)


@pytest.mark.torch
@pytest.mark.parametrize("name", CAPTURES)
def test_offsets_and_the_arenas_size_are_those_that_executorch_reads(name):
    from executorch.exir._serialize._program import deserialize_pte_binary

    theirs = deserialize_pte_binary((stored(name) / "model.pte").read_bytes()).program.execution_plan[0]
    places = [getattr(value.val, "allocation_info", None) for value in theirs.values]
    plan = plan_of(name)
    assert {row.offset for row in plan.rows} == {place.memory_offset for place in places if place}
    assert [arena.bytes for arena in plan.arenas] == theirs.non_const_buffer_sizes[1:]


@pytest.mark.parametrize("name", CAPTURES)
def test_lifetimes_agree_with_executorchs_plan(name):
    """If we took any tensor to live longer than the planner did, two would share memory."""
    rows = sorted((row for row in plan_of(name).rows if row.bytes), key=lambda row: row.offset)
    for moment in range(max(row.last_instruction for row in rows) + 1):
        alive = [row for row in rows if row.first_instruction <= moment <= row.last_instruction]
        assert all(lower.offset + lower.bytes <= upper.offset for lower, upper in zip(alive, alive[1:], strict=False))


@pytest.mark.parametrize("name", CAPTURES)
def test_the_peak_is_the_sum_of_its_tensors(name):
    plan = plan_of(name)
    (arena,) = plan.arenas
    assert arena.peak_bytes == sum(row.bytes for row in plan.rows if row.at_peak)
    assert arena.peak_bytes <= arena.bytes


@pytest.mark.parametrize("name", CAPTURES)
def test_only_a_mutable_buffer_is_state(name):
    state = [row for row in plan_of(name).rows if row.role is TensorRole.STATE]
    assert len(state) == (1 if name == "stateful" else 0)


@pytest.mark.torch
def test_the_peak_names_its_layers(cli, tmp_path):
    from etscope.export import lower
    from tests import models

    lower(*models.chain(4, 4, 1000, 4, batch=10)).save(tmp_path)
    peak = [row for row in cli("memory", tmp_path, "--format", "json").json["rows"] if row["at_peak"]]
    assert {(row["module"], row["bytes"]) for row in peak} == {("steps.1", 40000), ("", 40000)}


def test_a_note_says_that_a_delegates_memory_is_outside_the_plan():
    assert "out of sight" in " ".join(plan_of("encoder_xnnpack").notes)
    assert "out of sight" not in " ".join(plan_of("encoder").notes)


def test_the_table_of_tensors_carries_its_arenas():
    inspector = Inspector.open(stored("two_methods"))
    assert inspector.memory().attrs["arenas"] == inspector.memory("arena").to_dict("records")
