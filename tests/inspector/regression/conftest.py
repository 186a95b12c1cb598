import itertools

import pytest

from tests.retiming import retimed
from tests.stored import stored


@pytest.fixture
def side(tmp_path):
    """`side(name, folder, **options)` retimes a stored capture, with a new seed each time, and returns its folder."""
    seeds = itertools.count()

    def make(name="conv_xnnpack", folder="", **options):
        seed = next(seeds)
        return retimed(stored(name), tmp_path / folder / str(seed), seed=seed, **options)

    return make
