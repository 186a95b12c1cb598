"""The runner's cache, and the wheel that it is built against."""

import platform
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from etscope import UsageError
from etscope.targets.devices import building
from tests.machines import executable

HERE = platform.machine()
DAMAGE = {
    "missing": lambda folder: (folder / "libexecutorch.so").unlink(),
    "cut short": lambda folder: (folder / "runner").write_bytes((folder / "runner").read_bytes()[:4096]),
    "zeroed": lambda folder: (folder / "libc.so.6").write_bytes(bytes((folder / "libc.so.6").stat().st_size)),
    "not executable": lambda folder: (folder / building._LOADERS[HERE]).chmod(0o644),
    "emptied": lambda folder: [path.unlink() for path in folder.iterdir()],
}


def contents(runner):
    return {name: bytes(blob.data) for name, blob in runner.files.items()}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_rebuilt_once(tmp_path, monkeypatch, damage):
    whole = building.built_runner(HERE, "here")
    real = Path(whole.files["runner"].name).parent
    builds = []

    def build(compiler, package, loader, folder):  # The compiler takes too long to run for each.
        builds.append(shutil.copytree(real, folder))

    monkeypatch.setattr(building, "_build", build)
    monkeypatch.setattr(building, "_downloaded", lambda *_: tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    DAMAGE[damage](shutil.copytree(real, tmp_path / "etscope" / real.name))
    for _ in range(2):
        assert contents(building.built_runner(HERE, "here")) == contents(whole)
    assert len(builds) == 1


def test_a_cache_that_cannot_be_written_is_named_with_the_way_out(tmp_path, monkeypatch):
    (tmp_path / "home").touch()  # No permission would stop root.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home/.cache"))
    with pytest.raises(UsageError, match="cache folder.*XDG_CACHE_HOME") as raised:
        building.built_runner(HERE, "here")
    assert raised.value.subject == str(tmp_path / "home/.cache/etscope")


# Each takes its real counterpart's flags for the platform and the folder, and leaves what that leaves.
DOWNLOADERS = {
    "uv": ("pip install *--python-platform aarch64-manylinux_2_28 --target *", "--target", "executorch"),
    "pip3": ("download --platform manylinux_2_28_aarch64 --dest *", "--dest", "executorch.whl"),
}


@pytest.fixture
def no_pip(tmp_path, monkeypatch):
    monkeypatch.setattr(building, "PathFinder", SimpleNamespace(find_spec=lambda name: None))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


@pytest.mark.parametrize("tool", DOWNLOADERS)
def test_an_environment_with_no_pip_uses_a_tool_on_the_path(tmp_path, no_pip, tool):
    library = executable(tmp_path / "executorch/lib/libexecutorch.so", "library")
    with zipfile.ZipFile(tmp_path / "executorch.whl", "w") as wheel:
        wheel.write(library, library.relative_to(tmp_path))
    words, flag, result = DOWNLOADERS[tool]
    pattern = words.replace(" ", r"\ ")
    script = f'case "$*" in {pattern}executorch==1.6.0) ;; *) exit 2;; esac; while [ "$1" != {flag} ]; do shift; done'
    executable(tmp_path / "bin" / tool, f'#!/bin/sh\n{script}; /bin/cp -r {tmp_path / result} "$2"\n')
    (tmp_path / "work").mkdir()
    package = building._downloaded("aarch64", "1.6.0", tmp_path / "work")
    assert (package / "lib/libexecutorch.so").read_text() == "library"


def test_with_no_way_to_get_the_wheel_the_error_says_so(tmp_path, no_pip):
    with pytest.raises(UsageError, match="neither pip nor uv"):
        building._downloaded("aarch64", "1.6.0", tmp_path)
