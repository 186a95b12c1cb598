"""What every backend obeys, and how an installed one is found."""

import re

import pytest
import torch

import etscope
from etscope.backends.fused.execution import FusedBackend
from etscope.backends.fused.lowering import FusedLowering
from etscope.extensions import registry
from tests import models
from tests.stored import ROOT

pytestmark = pytest.mark.torch


MANUAL = ROOT / "docs/delegates.md"


@pytest.mark.parametrize("concrete", [FusedBackend, FusedLowering])
def test_backends_are_final(concrete):
    with pytest.raises(TypeError, match=f"Mine cannot subclass {concrete.__name__}"):
        type(concrete)("Mine", (concrete,), {})


def test_third_parties_register_through_entry_points(tmp_path, monkeypatch):
    source, entry_points = re.search(
        r"```python\n(.*?)class Wave.*?```toml\n(.*?)```", MANUAL.read_text(), re.S
    ).groups()
    (tmp_path / "trig.py").write_text(source)
    (tmp_path / "trig-1.dist-info").mkdir()
    (tmp_path / "trig-1.dist-info/METADATA").write_text("Name: trig\nVersion: 1\n")
    (tmp_path / "trig-1.dist-info/entry_points.txt").write_text(re.sub(r'project\.entry-points\.|"', "", entry_points))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_installed", registry._installed.__wrapped__)
    inspector = etscope.profile(models.Function(torch.sin), (torch.randn(4),), backends=["trig"], runs=1)
    assert inspector.table().query("kind == 'kernel'")[["backend", "op"]].values.tolist() == [["TrigBackend", "sin"]]
