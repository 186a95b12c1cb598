import pytest

from etscope import Inspector
from tests.stored import stored


@pytest.mark.torch
def test_allocation_events_are_listed(tmp_path):
    from etscope import runtime
    from etscope.export import lower
    from tests import models

    model, inputs = models.chain(4, 4)
    lower(model, inputs).save(tmp_path)
    tracer = runtime.Tracer(allocations=True)
    runtime.load(tmp_path / "model.pte").load_method(tracer=tracer).execute(inputs)
    tracer.save(tmp_path / "trace.etdp")
    inspector = Inspector.open(tmp_path)
    planned = inspector.memory("arena")["bytes"].item()
    assert inspector.memory("allocation")[["allocator", "bytes"]].values.tolist() == [["arena 1", planned]]


def test_a_trace_without_them_says_how_to_get_them():
    table = Inspector.open(stored("conv")).memory("allocation")
    assert table.empty
    assert "track_allocation" in table.attrs["notes"][0]
