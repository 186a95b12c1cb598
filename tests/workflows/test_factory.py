"""Importing a user's module, and calling their factory."""

import pytest

from etscope import UsageError
from etscope.workflows.factory import load_model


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
