import pytest

from tests.retiming import retimed
from tests.stored import stored


@pytest.fixture(scope="session")
def steady(tmp_path_factory):
    """A capture of 30 runs on XNNPACK with seeded times, and no tensors. Do not write into it."""
    return retimed(stored("conv_xnnpack"), tmp_path_factory.mktemp("views") / "steady", seed=0)
