import pytest

from etscope import Inspector
from tests.stored import stored


@pytest.mark.torch
@pytest.mark.parametrize("name", ["encoder", "encoder_xnnpack"])
def test_weights_by_module_are_the_models_own(real, name):
    weights = Inspector.open(real(name).folder).memory("weights").groupby("module")["bytes"].sum()
    for path in ("tokens", "blocks.1.mlp.2", "score"):
        parameters = real(name).model.get_submodule(path).parameters()
        assert weights[path] == sum(parameter.nbytes for parameter in parameters)


def test_external_weights_are_in_the_weights_file():
    """The model is Linear(8, 16) and Linear(16, 4), in float32."""
    table = Inspector.open(stored("external")).memory("weights")
    assert table[["module", "stored_in", "bytes"]].values.tolist() == [
        ["steps.0", "weights file", 4 * (8 * 16 + 16)],
        ["steps.1", "weights file", 4 * (16 * 4 + 4)],
    ]
