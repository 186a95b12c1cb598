"""Taking a run for a repeat of the one before must give just what decoding it gives."""

import random
from dataclasses import astuple
from importlib.resources import files

import numpy as np
import pytest

from etscope import FormatError
from etscope.etdump import reader
from etscope.etdump.repeats import BlockTemplate
from tests.stored import device, stored


def outcome(data):
    try:
        trace = reader.read_trace(data)
    except FormatError:
        return None
    return trace.strings, [column.tolist() for column in (*astuple(trace.profile), trace.debug.before)]


@pytest.fixture
def both_ways(monkeypatch):
    """Checks a trace, and says how many of its blocks were taken for repeats."""
    monkeypatch.setattr(reader, "_EVENTS_AT_ONCE", 1)
    repeated = BlockTemplate.repeated

    def check(data):
        results = []
        monkeypatch.setattr(BlockTemplate, "repeated", lambda *given: results.append(repeated(*given)) or results[-1])
        quickly = outcome(data)
        monkeypatch.setattr(BlockTemplate, "repeated", lambda *given: None)
        assert quickly == outcome(data)
        return sum(each is not None for each in results)

    return check


def test_real_traces(both_ways):
    folders = [*stored("conv").parent.iterdir(), *device("qnn-cnn").parent.iterdir()]
    repeats = [both_ways(trace.read_bytes()) for folder in folders for trace in folder.glob("*.etdp")]
    assert np.count_nonzero(repeats) >= 3


def test_a_change_to_any_byte_is_noticed(both_ways, demo_trace):
    chance, repeats = random.Random(0), set()
    for _ in range(150):
        data = bytearray(demo_trace)
        data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        repeats.add(both_ways(bytes(data)))
    assert min(repeats) < max(repeats) == both_ways(demo_trace)


@pytest.fixture
def demo_trace():
    return (files("etscope.demo") / "capture/trace.etdp").read_bytes()
