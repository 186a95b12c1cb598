import re

import pytest

from etscope import Inspector
from etscope.inspector.attribution.profile import Selection
from etscope.inspector.time.graph import graph_table
from tests.stored import DATA, stored

TRACED = sorted(record.parent for record in DATA.rglob("model.etrecord") if any(record.parent.glob("*.etdp")))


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


def timed_nodes(folder):
    """The graph's nodes with the sites that have their time, which the table leaves out."""
    return graph_table(Inspector.open(folder)._profile, Selection()).rows


@pytest.mark.parametrize("folder", TRACED, ids=lambda folder: folder.name)
def test_no_op_runs_before_one_that_feeds_it(folder):
    ready_at = {}
    for node in timed_nodes(folder):
        fed_at = max((ready_at[node.method, feeder] for feeder in node.inputs), default=0)
        ran_at = [site.instruction for site in node.sites]
        assert min(ran_at, default=fed_at) >= fed_at, node.node
        ready_at[node.method, node.node] = max(ran_at, default=fed_at)


@pytest.mark.parametrize("folder", TRACED, ids=lambda folder: folder.name)
def test_a_nodes_shape_is_its_events(folder):
    for node in timed_nodes(folder):
        for site in node.sites:
            if not site.outputs or site.outputs[0].dynamic or "*" in node.outputs:
                continue  # An event has a dynamic tensor's bounds, and a node its example's sizes.
            recorded = [int(size) for size in re.findall(r"\d+", node.outputs.partition("[")[2].partition("]")[0])]
            ran = list(site.outputs[0].shape)
            if site.channels_last and len(ran) == 4 and ran != recorded:
                ran.insert(1, ran.pop())
            if site.backend == "VulkanBackend":  # It squeezes the inputs of some ops.
                recorded, ran = ([size for size in shape if size != 1] for shape in (recorded, ran))
            assert recorded == ran, node.node


@pytest.mark.torch
def test_alike_nodes_of_one_shape_are_told_apart_by_their_order(tmp_path):
    import torch

    from tests import models, oracle

    def attend(project, x):
        query, key, value = project(x).view(1, 8, 3, 2, 8).permute(2, 0, 3, 1, 4).unbind()
        return torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)

    model = models.Function(attend, torch.nn.Linear(16, 48))
    oracle.capture(tmp_path, model, (torch.randn(1, 8, 16),), runs=1, xnnpack=True)
    expands = [node for node in timed_nodes(tmp_path) if node.op == "expand_copy"]
    assert [len(node.sites) for node in expands] == [1] * 4
    test_no_op_runs_before_one_that_feeds_it(tmp_path)
    test_a_nodes_shape_is_its_events(tmp_path)
