import os

import pytest

from tests import machines


@pytest.fixture(scope="session")
def _server(tmp_path_factory):
    with machines.sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture
def board(_server, monkeypatch):
    monkeypatch.setenv("PATH", f"{_server.bin}:{os.environ['PATH']}")
    yield _server
    for path in _server.device_bin.iterdir():
        path.unlink()
