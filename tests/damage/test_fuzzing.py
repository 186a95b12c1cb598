"""Damaged files give a result or an EtscopeError."""

import random

import pytest
import torch

from etscope import EtscopeError, ExecutionError, FormatError, runtime
from tests import fuzzing
from tests.damage.seeds import write_seeds

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    return write_seeds(tmp_path_factory.mktemp("seeds"))


TRIES = 150


@pytest.mark.parametrize("parser", fuzzing.PARSERS)
def test_damage_gives_a_result_or_our_error(seeds, parser):
    refused, _, escaped = fuzzing.fuzz(seeds, parser, TRIES)
    assert escaped == []
    assert refused < TRIES
    assert refused > 0 or parser == "buffer"  # Any bytes are some tensor's values.


def test_running_a_damaged_program_gives_a_result_or_our_error(seeds):
    outcomes = set()
    for number in range(300):
        try:
            program = runtime.load(fuzzing.damaged((seeds / "program").read_bytes(), random.Random(number)))
            outcomes.add(type(program.load_method().execute([torch.ones(1, 2, 2, 2)])))
        except EtscopeError as error:
            outcomes.update(type(error).__mro__)
    assert outcomes >= {list, FormatError, ExecutionError}
