import pytest

from etscope import Inspector
from tests.stored import stored


def test_each_operators_time_is_on_a_node_of_its_own():
    inspector = Inspector.open(stored("chain"))
    on_nodes = inspector.graph()["self_time"].dropna()
    of_operators = inspector.table().query("kind == 'operator'")["self_time"]
    assert sorted(on_nodes) == pytest.approx(sorted(of_operators))


def test_a_delegated_node_names_its_backend():
    convolutions = Inspector.open(stored("conv_xnnpack")).graph().query("op == 'convolution'")
    assert set(convolutions["backend"]) == {"XnnpackBackend"}


def test_a_program_alone_gives_its_instructions_with_no_times():
    graph = Inspector.open(stored("chain") / "model.pte").graph()
    assert graph["op"].tolist()[:3] == ["permute_copy", "addmm", "tanh"]
    assert graph["inputs"].tolist()[:3] == [[], ["instruction_0"], ["instruction_1"]]
    assert graph["self_time"].isna().all()
