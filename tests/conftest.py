import contextlib
import functools
import gc
import io
import json
import os
import re
import sys
from dataclasses import dataclass

import pytest

from etscope.cli.main import main
from tests.retiming import retimed
from tests.stored import stored

# Test workers run side by side, and thread pools that fight over cores stall each op for milliseconds.
os.environ["OMP_NUM_THREADS"] = "1"


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="Leave out the tests marked `torch`, and forbid importing it.")


def pytest_configure(config):
    if config.getoption("--fast"):
        config.option.markexpr = "not torch"
        sys.meta_path.insert(0, WithoutTorch)


def pytest_collection_finish():
    """An export makes many objects, and each collection of garbage would walk all that torch has loaded."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_unconfigure():
    gc.unfreeze()  # Else triton reports its objects as leaked.


class WithoutTorch:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in ("torch", "executorch"):
            raise AssertionError(f"this test imports {name}; mark it with `pytest.mark.torch`")


def pytest_ignore_collect(collection_path, config):
    """A module's own mark is known only once it is imported, which is what takes the time."""
    if config.getoption("--fast") and collection_path.match("test_*.py"):
        return bool(re.search(r"^pytestmark = .*pytest\.mark\.torch", collection_path.read_text(), re.M)) or None


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Runners are built afresh, once for all the workers, and the user's cache is left alone."""
    base = tmp_path_factory.getbasetemp()
    os.environ["XDG_CACHE_HOME"] = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")


@pytest.fixture(autouse=True)
def seed(request):
    if request.node.get_closest_marker("torch"):
        import torch

        torch.manual_seed(0)


@pytest.fixture(scope="session")
def real(tmp_path_factory):
    """`real(name)` is one of `tests.captures`, made on first use. Do not write into its folder."""
    from tests import captures

    return functools.cache(functools.partial(captures.make, root=tmp_path_factory.mktemp("real")))


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.fixture(scope="session")
def cli():
    def call(*arguments, status=0):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        assert stop.value.code == status, out.getvalue() + err.getvalue()
        return Outcome(stop.value.code, out.getvalue(), err.getvalue())

    return call


@pytest.fixture(scope="session")
def steady(tmp_path_factory):
    """A capture of 30 runs on XNNPACK with seeded times, and no tensors. Do not write into it."""
    return retimed(stored("conv_xnnpack"), tmp_path_factory.mktemp("views") / "steady", seed=0)
