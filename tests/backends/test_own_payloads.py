"""Records beside `fused` and `lowbit` programs that have the same inputs and outputs."""

import itertools

import pytest
import torch
from torch import nn

from etscope import Inspector, MismatchError
from etscope.export import lower

pytestmark = pytest.mark.torch


def mlp(width, *middle, bias=True):
    return nn.Sequential(nn.Linear(32, width, bias=bias), *middle, nn.Linear(width, 4)), (torch.randn(2, 32),)


def cnn(*middle, **window):
    return nn.Sequential(nn.Conv2d(2, 4, 3, **window), *middle, nn.AdaptiveAvgPool2d(1)), (torch.randn(1, 2, 8, 8),)


SIMILAR = {
    "fused": [
        lambda: mlp(32, nn.ReLU()),
        lambda: mlp(64, nn.ReLU()),
        lambda: mlp(32, nn.Tanh()),
        lambda: mlp(32, nn.LeakyReLU(0.1)),
        lambda: mlp(32, nn.LeakyReLU(0.2)),
        cnn,
        lambda: cnn(stride=2),
        lambda: cnn(nn.BatchNorm2d(4), bias=False),
    ],
    "lowbit": [lambda: mlp(32), lambda: mlp(64), lambda: mlp(32, bias=False), lambda: mlp(32, nn.Linear(32, 32))],
}


@pytest.mark.parametrize("backend", SIMILAR)
def test_a_record_fits_its_own_architecture_and_no_other(tmp_path, backend):
    """Each program has other random weights than its record."""
    makers = SIMILAR[backend]
    for number, side in itertools.product(range(len(makers)), ["program", "record"]):
        model, inputs = makers[number]()
        lower(model.eval(), inputs, backends=[backend]).save(tmp_path / f"{side}{number}")
    accepted = set()
    for program, record in itertools.product(range(len(makers)), repeat=2):
        try:
            Inspector.open(tmp_path / f"program{program}", etrecord=tmp_path / f"record{record}/model.etrecord")
            accepted.add((program, record))
        except MismatchError as error:
            assert "is not the program's" in error.cause
    assert accepted == {(number, number) for number in range(len(makers))}
