"""The reference runtime, against the real one."""

import pytest
import torch

from etscope import ExecutionError, UsageError, runtime
from etscope.program.model import JumpIfFalse, Method, Placement, Tensor
from etscope.runtime import method as interpreter
from tests import captures, models, oracle
from tests.runtime.programs import edited, of_one_method, replay

pytestmark = pytest.mark.torch


UNDELEGATED = [name for name in captures.RECIPES if not name.endswith(("xnnpack", "int8"))]


@pytest.mark.parametrize("fold", [True, False])
@pytest.mark.parametrize("name", UNDELEGATED)
def test_outputs_equal_the_real_runtimes(real, name, fold):
    tolerance = {"atol": 0.02, "rtol": 0.02} if name == "bfloat16" else {}
    torch.testing.assert_close(replay(real(name), fold_constants=fold), real(name).outputs, equal_nan=True, **tolerance)


@pytest.mark.parametrize("xnnpack", [False, True])
def test_views_that_have_no_instruction(tmp_path, xnnpack):
    """One is of a result that is folded at load, and one is a delegate's input."""

    def function(linear, x):
        steps = torch.arange(12.0).cumsum(0).view(3, 4)
        return linear(x.cumsum(0).view(3, 4)) + steps

    class NoViews(oracle.XnnpackPartitioner):
        def __init__(self):
            super().__init__()
            del self.target_partitioner_configs["view_copy.default"]

    model, inputs = models.Function(function, torch.nn.Linear(4, 4)).eval(), (torch.randn(12),)
    oracle.export(tmp_path, {"forward": (model, inputs)}, xnnpack=xnnpack and NoViews())
    torch.testing.assert_close(runtime.load(tmp_path / "model.pte").load_method().execute(inputs), [model(*inputs)])


def test_a_bad_memory_plan_shows(real):
    def overlap_everything(method):
        for value in method.values:
            if isinstance(value, Tensor) and value.placement:
                value.placement = Placement(1, 0)

    capture = real("encoder")
    _, inputs = capture.calls[0]
    path = capture.folder / "model.pte"
    untouched = edited(path, lambda method: None).load_method().execute(inputs)
    torch.testing.assert_close(untouched, capture.outputs[0])
    broken = edited(path, overlap_everything).load_method().execute(inputs)
    assert not torch.allclose(broken[0], capture.outputs[0][0], atol=1e-2)


@pytest.mark.parametrize(
    "inputs, message",
    [
        ((), "has 1 inputs, and 0"),
        ((torch.ones(7, 8),), r"float32\[7,8\], and must be float32\[6,8\]\*"),
        ((torch.ones(2, 8).long(),), "int64"),
        ((3,), "is 3"),
    ],
)
def test_inputs_are_checked(real, inputs, message):
    with pytest.raises(UsageError, match=message):
        runtime.load(real("dynamic").folder / "model.pte").load_method().execute(inputs)


def test_an_error_names_the_instruction(real):
    with pytest.raises(
        ExecutionError, match=r"instruction \d+ of forward \(aten::embedding.out\) failed: index out of range"
    ):
        runtime.load(real("encoder").folder / "model.pte").load_method().execute([torch.full((1, 6), 999)])


def test_an_endless_loop_is_an_error(monkeypatch):
    monkeypatch.setattr(interpreter, "MAX_INSTRUCTIONS_PER_RUN", 1000)
    program = of_one_method(Method("forward", [False], instructions=[JumpIfFalse(0, 0)]))
    with pytest.raises(ExecutionError, match="endless loop"):
        program.load_method().execute()


def test_an_absurd_arena_is_an_error():
    with pytest.raises(ExecutionError, match="more than this computer has"):
        of_one_method(Method("forward", arena_sizes=(0, 1 << 60))).load_method()
