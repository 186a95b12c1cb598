"""A plan is accused only where ExecuTorch's runtime then gives a wrong answer."""

import random
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan

import etscope
from etscope.program.model import Tensor
from etscope.program.overlaps import overlaps
from etscope.program.reader import read_program
from etscope.program.writer import encode_program
from tests import models, oracle
from tests.stored import DATA, stored

pytestmark = pytest.mark.torch


def either(x, if_true=torch.sin, if_false=torch.cos):
    return torch.cond(x.sum() > 0, lambda v: if_true(v), lambda v: if_false(v), [x])


def rows_of_rows(x):
    return map_rows(lambda plane: map_rows(lambda row: row.sin() + 1, plane.exp().cos().tanh()) * 2, x)


def running_sum(x):
    return scan(lambda total, row: (total + row, total * row), torch.zeros(3, 3), x)


def views_and_updates(x):
    y = (x + 1).view(9, -1)
    y[2:4] = y[:2].relu()
    return y.index_put((torch.tensor([1]),), y[:1] * 2).view(-1), x.view(-1).exp().view(3, -1)


HEALTHY = {
    "nested branches": lambda x: either(x, either) + x,
    "a result copied out": lambda x: either(x) * 1 + either(x, torch.exp),
    "elementwise after a branch": lambda x: either(either(x), torch.exp, torch.abs),
    "a branch in a loop": lambda x: map_rows(lambda row: either(row) * 2, x) + x,
    "nested loops": rows_of_rows,
    "scan": running_sum,
    "views and updates": views_and_updates,
}
BROKEN = {
    "two branches": lambda x: either(x) + either(x, torch.exp),
    "a loop after a branch": lambda x: either(x) + map_rows(lambda row: row.exp(), x),
    "a flip after a branch": lambda x: either(either(x), lambda v: v.flip(2)),
}


@pytest.mark.parametrize("name", [*HEALTHY, *BROKEN])
def test_an_overlap_is_found_just_where_executorch_goes_wrong(tmp_path, name):
    function, x = (HEALTHY | BROKEN)[name], torch.rand(3, 3, 3)
    oracle.export(tmp_path, {"forward": (models.Function(function), (x,))}, record=False, run_reinplace_pass=True)
    (outputs,) = oracle.run(tmp_path, [("forward", (x,))], trace=None)
    expected = torch.utils._pytree.tree_leaves(function(x))
    assert all(map(torch.allclose, outputs, expected)) == (name in HEALTHY)
    notes = " ".join(etscope.Inspector.open(tmp_path).memory().attrs["notes"])
    assert ("overlap" in notes) == ("torch.where" in notes) == (name in BROKEN)


def test_stored_programs_have_none():
    methods = [method for path in DATA.rglob("*.pte") for method in read_program(path).methods.values()]
    assert len(methods) > 15 and not any(map(overlaps, methods))


def moved(program, index, place):
    """The program with one tensor at another place."""
    values = program.methods["forward"].values
    values[index] = replace(values[index], placement=place)
    return b"".join(encode_program(program))


def test_every_move_of_a_tensor_that_changes_executorchs_answer_is_found(tmp_path):
    from executorch.runtime import Runtime

    def function(first, second, x):
        y = first(x).tanh()
        return second(y + x).sigmoid() * y - x.flip(0)

    model, x = models.Function(function, nn.Linear(4, 4), nn.Linear(4, 4)), torch.randn(4, 4)
    oracle.export(tmp_path, {"forward": (model, (x,))}, record=False)
    values = read_program(tmp_path / "model.pte").methods["forward"].values
    planned = [index for index, value in enumerate(values) if isinstance(value, Tensor) and value.placement]
    verdicts = set()
    for index in planned:
        for place in random.Random(index).sample(sorted({values[each].placement for each in planned}, key=str), 3):
            data = moved(read_program(tmp_path / "model.pte"), index, place)
            (output,) = Runtime.get().load_program(data).load_method("forward").execute((x,))
            is_right = torch.allclose(output, model(x), atol=1e-6)
            verdicts.add((is_right, bool(overlaps(read_program(data).methods["forward"]))))
    assert verdicts >= {(True, False), (False, True)}
    assert (False, False) not in verdicts


def test_the_note_names_the_tensors_and_their_layers():
    program = read_program(stored("chain") / "model.pte")
    method = program.methods["forward"]
    product = next(each for each in method.instructions if each.op == "addmm")
    data = moved(program, product.args[-1], method.values[method.inputs[0]].placement)
    note = etscope.Inspector.open(data, etrecord=stored("chain") / "model.etrecord").memory().attrs["notes"][0]
    assert "overlap" in note and "over input 0" in note and "from addmm" in note and "in steps.0 (" in note
