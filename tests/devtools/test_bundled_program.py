"""Bundles, beside ExecuTorch's."""

import pytest

from tests.devtools import exported
from tests.devtools.both import both

pytestmark = pytest.mark.torch


def test_we_write_what_they_write_from_either_bundle():
    bundles = exported.bundles()
    ours, theirs = both(".bundled_program.serialize")
    read = theirs.deserialize_from_flatbuffer_to_bundled_program
    expected = read(theirs.serialize_from_bundled_program_to_flatbuffer(bundles[1]))
    for bundle in bundles:
        assert read(ours.serialize_from_bundled_program_to_flatbuffer(bundle)) == expected


def test_we_read_what_they_write():
    bundles = exported.bundles()
    sides = both(".bundled_program.serialize")
    data = sides[1].serialize_from_bundled_program_to_flatbuffer(bundles[1])
    suites = [side.deserialize_from_flatbuffer_to_bundled_program(data).method_test_suites[0] for side in sides]
    mine, other = (suite.test_cases[0].inputs[0].val for suite in suites)
    assert mine.data == bytes(other.data)
