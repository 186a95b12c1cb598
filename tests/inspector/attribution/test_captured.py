import pytest

from etscope import Inspector, UsageError
from tests.stored import stored


def test_a_delegates_inputs_and_outputs_are_told_apart():
    first = Inspector.open(stored("conv_xnnpack")).tensors().query("instruction == 0")
    assert first["role"].tolist() == ["input", "output"]
    assert first["index"].tolist() == [0, 0]


def test_a_run_with_no_tensors_says_so():
    assert "not captured" in Inspector.open(stored("bfloat16")).tensors().attrs["notes"][0]


def test_tensors_without_their_buffer_have_shapes_and_no_values():
    table = Inspector.open(stored("conv_xnnpack") / "trace.etdp").tensors()
    assert table["shape"].iloc[-1] == (1, 7)
    assert table["value"].isna().all()
    assert "pass it with `debug_buffer=`" in table.attrs["notes"][0]


def test_a_run_that_does_not_exist_is_refused():
    with pytest.raises(UsageError, match="0 to 2"):
        Inspector.open(stored("conv")).tensors(run=3)
