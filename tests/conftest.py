import contextlib
import functools
import io
import json
import os
from dataclasses import dataclass

import pytest
import torch

from etscope.cli.main import main
from tests import captures

# Test workers run side by side, and thread pools that fight over cores stall each op for milliseconds.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real(tmp_path_factory):
    """`real(name)` is one of `tests.captures`, made on first use. Do not write into its folder."""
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
