"""Importing a user's module, and calling their factory."""

import os
import sys

import pytest

from etscope import UsageError
from etscope.workflows.factory import load_model

pytestmark = pytest.mark.torch


@pytest.mark.parametrize(
    "name, source, line",
    [("at_import", "open('no/weights.pt')\n", 1), ("in_factory", "def make():\n    open('no/weights.pt')\n", 2)],
)
def test_an_oserror_is_put_down_to_the_users_line(monkeypatch, tmp_path, name, source, line):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / f"{name}.py").write_text(source)
    with pytest.raises(UsageError, match=f"raised FileNotFoundError at .*{name}.py:{line}: .*no/weights.pt") as caught:
        load_model(f"{tmp_path / name}.py:make")
    assert "space" not in caught.value.remedy


@pytest.fixture
def write(monkeypatch, tmp_path):
    """Every file gets the same time, as edits within one second do."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    before = set(sys.modules)

    def write(name, source):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
        os.utime(tmp_path / name, (1e9, 1e9))

    yield write
    for name in set(sys.modules) - before:
        del sys.modules[name]


@pytest.mark.parametrize(
    "edited, factory",
    [
        ("net.py", "def make(): return WIDTH, ()\n"),
        ("sizes.py", "from between import WIDTH\ndef make(): return WIDTH, ()\n"),
        ("sizes.py", "def make():\n    import between\n    return between.WIDTH, ()\n"),
        ("parts/sizes.py", "from parts import sizes\ndef make(): return sizes.WIDTH, ()\n"),
    ],
)
def test_an_edit_gives_the_new_model(write, tmp_path, edited, factory):
    write("between.py", "from sizes import WIDTH\n")
    write("parts/__init__.py", "")
    write("net.py", factory)
    for width in (1, 2, 3):
        write(edited, f"WIDTH = {width}\n" + (factory if edited == "net.py" else ""))
        assert load_model(f"{tmp_path}/net.py:make").model == width


def test_an_unedited_module_runs_once(write, tmp_path):
    write("registering.py", "OPERATOR = object()\n")
    operators = set()
    for width in (1, 1, 2):
        write("net.py", f"import registering\ndef make(): return registering.OPERATOR, {width}\n")
        operators.add(load_model(f"{tmp_path}/net.py:make").model)
    assert len(operators) == 1


def test_each_folder_has_its_own_modules(write, tmp_path):
    for width in (1, 2):
        write(f"{width}/sizes.py", f"WIDTH = {width}\n")
        write(f"{width}/net.py", "import sizes\ndef make(): return sizes.WIDTH, ()\n")
    assert [load_model(f"{tmp_path}/{width}/net.py:make").model for width in (1, 2, 1)] == [1, 2, 1]
