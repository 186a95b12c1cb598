"""Memory by kind, against the models' own tensors."""

import pytest

from etscope import Inspector
from tests.stored import stored


def totals(table):
    return table.groupby("kind")["bytes"].sum().to_dict()


@pytest.mark.parametrize("name", ["conv", "conv_xnnpack", "stateful", "two_methods", "external"])
def test_the_kinds_add_up_to_the_arenas_and_the_weights(name):
    inspector = Inspector.open(stored(name))
    table = inspector.memory("kind")
    assert table.columns.tolist() == ["method", "kind", "bytes"]
    sizes = totals(table)
    assert sizes["weights"] == inspector.memory("weights")["bytes"].sum()
    assert sizes["state"] + sizes["activations"] == inspector.memory("arena")["bytes"].sum()
    assert table.attrs["tied_weights"] == []


def test_state_with_no_name_is_not_called_a_cache(cli):
    answer = cli("memory", stored("stateful") / "model.pte", "--by", "kind", "--format", "json").json
    assert answer["kv_cache_bytes"] is None
    assert "no name to tell a KV cache by" in answer["notes"][0]


def test_an_xnnpack_call_with_no_weights_adds_none():
    table = Inspector.open(stored("encoder_xnnpack")).memory("weights")
    assert table[table["stored_in"] == "XnnpackBackend"]["module"].notna().all()


def test_the_kv_cache_of_an_exported_llama():
    """Two blocks hold keys and values for 64 positions, of two heads of 16 floats."""
    table = Inspector.open(stored("llama")).memory("kind")
    assert totals(table)["state"] == table.attrs["kv_cache_bytes"] == 2 * 2 * 64 * 2 * 16 * 4
    assert "layers.*.attention.kv_cache.k_cache" in table.attrs["notes"][0]
    assert table.attrs["tied_weights"] == []


def test_other_state_is_named_and_is_no_cache():
    table = Inspector.open(stored("stateful")).memory("kind")
    assert table.attrs["kv_cache_bytes"] == 0
    assert table.attrs["buffers"][0]["name"] in table.attrs["notes"][0]
