"""Other models, through QNN's real passes and op builders. `stand_in` says what is constructed."""

import pytest
import torch
from torch import nn

from benchmarks.device_attribution import bare
from etscope import Inspector

pytestmark = pytest.mark.torch
stand_in = pytest.importorskip("tests.backends.qnn.stand_in", reason="only the x86-64 Linux wheel has QNN")


class Branches(nn.Module):
    """Its images have as many channels as rows, so only their values tell the layout."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 6, 3, padding=1)
        self.act = nn.ReLU6()
        self.left = nn.Conv2d(6, 6, 1)
        self.right = nn.Conv2d(6, 6, 3, padding=1)
        self.pool = nn.MaxPool2d(2)
        self.norm = nn.LayerNorm(9)
        self.head = nn.Linear(9, 4)

    def forward(self, x):
        x = self.act(self.stem(x))
        return self.head(self.norm(self.pool(self.left(x) + self.right(x)).flatten(2)))


LAYERS = ["stem", "act", "left", "right", "", "pool", "norm", "head"]


def captured(folder, **options):
    torch.manual_seed(0)
    stand_in.capture(folder, Branches().eval(), (torch.randn(1, 3, 6, 6),), **options)
    return Inspector.open(folder)


def working(table):
    return table[~table["op"].fillna("copy").str.contains("copy|quantize|output")]


@pytest.mark.parametrize("options", [{"bits": 8}, {"bits": 16, "convert_linear_to_conv2d": True}, {}])
def test_nodes_and_tensors_have_their_layers(tmp_path, options):
    inspector = captured(tmp_path, dump=True, **options)
    assert sorted(working(inspector.table())["module"]) == sorted(LAYERS)
    result = inspector.numerics()
    assert (result.attrs["verdict"], set(result["status"])) == ("match", {"match"})
    assert working(result)["module"].tolist() == LAYERS


def test_a_wrong_convolution_is_named(tmp_path):
    result = captured(tmp_path, bits=8, dump=True, faulty="aten_convolution_default_2").numerics()
    assert result.query("status == 'diverged' and op != 'output'")["module"].tolist() == ["right"]


def test_layers_before_an_addition_share_its_cycles(tmp_path):
    idle = {"aten_convolution_default_1": 0, "aten_convolution_default_2": 0, "aten_linear_default": 0}
    table = captured(tmp_path, cycles=idle | {"aten_add_tensor": 1000}).table()
    rows = table.set_index(table["name"].map(bare))
    assert rows.loc[[*idle, "aten_add_tensor"], "self_time"].tolist() == [100, 900, 0, 0]
    assert rows.loc["aten_add_tensor", "charged_to"] == "left, right"
    assert any("their time is in another node's row" in note for note in table.attrs["notes"])


def test_half_precision_is_known_only_from_the_program(tmp_path):
    assert captured(tmp_path).numerics().attrs["verdict"] == "match"
    (tmp_path / "model.pte").unlink()
    result = Inspector.open(tmp_path).numerics().attrs
    assert result["verdict"] == "incomplete"
    assert any("computes in float16" in note for note in result["notes"])
