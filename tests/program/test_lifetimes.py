import itertools
import random

import pytest

from etscope.program.lifetimes import Lifetime, lifetimes, pack
from etscope.program.reader import read_program
from tests.stored import stored


def collisions(offsets, sizes, lives):
    """The pairs of tensors that share bytes while both are alive."""
    return [
        (a, b)
        for a, b in itertools.combinations(range(len(lives)), 2)
        if max(lives[a].first, lives[b].first) <= min(lives[a].last, lives[b].last)
        and max(offsets[a], offsets[b]) < min(offsets[a] + sizes[a], offsets[b] + sizes[b])
    ]


@pytest.mark.parametrize("name", ["conv", "encoder", "chain", "encoder_xnnpack"])
def test_no_life_is_longer_than_executorchs_own_plan_allows(name):
    method = read_program(stored(name) / "model.pte").methods["forward"]
    planned = {method.values[index]: life for index, life in lifetimes(method).items()}
    planned = {tensor: life for tensor, life in planned.items() if tensor.placement}
    offsets = [tensor.placement.offset for tensor in planned]
    assert len(set(offsets)) < len(offsets), "the plan reuses memory"
    assert collisions(offsets, [tensor.type.nbytes for tensor in planned], list(planned.values())) == []


def test_a_result_lives_from_its_writer_to_its_last_reader():
    method = read_program(stored("two_methods") / "model.pte").methods["first"]  # permute, addmm, tanh
    lives = lifetimes(method)
    results = [lives[call.args[-1]] for call in method.instructions]
    assert [(life.first, life.last) for life in results] == [(0, 1), (1, 2), (2, 2)]
    assert lives[method.inputs[0]] == Lifetime(first=0, last=1)


def test_a_buffer_is_state():
    method = read_program(stored("stateful") / "model.pte").methods["forward"]
    state = [method.describe(index) for index, life in lifetimes(method).items() if life.is_state]
    assert state == ["float32[5,6]"]


def test_packed_tensors_that_are_alive_together_never_overlap():
    generator = random.Random(0)
    for _ in range(50):
        firsts = [generator.randrange(20) for _ in range(30)]
        lives = [Lifetime(first, first + generator.randrange(6)) for first in firsts]
        sizes = [generator.randrange(200) for _ in lives]
        offsets, total = pack(sizes, lives)
        assert collisions(offsets, sizes, lives) == []
        assert max(offset + size for offset, size in zip(offsets, sizes, strict=True)) <= total < sum(sizes)
