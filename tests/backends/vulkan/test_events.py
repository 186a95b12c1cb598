"""Traces constructed as the backend's source writes them."""

import pytest

from tests.backends.devices import opened
from tests.constructed import delegated, one_delegate_call

pytestmark = pytest.mark.torch


def test_vulkan_has_its_own_clock_and_columns(tmp_path):
    def shader(node, kernel, start, end):
        operator = (
            f'"operator": {{"name": "aten.linear.default", "delegate_node_id": {node}, "args": [{{"type": "TENSOR"}}]}}'
        )
        return delegated(
            f'{{{operator}, "kernel_name": "{kernel}", "operator_id": {node + 1}, "dispatch_id": {node}}}', start, end
        )

    gpu = 9 * 10**12
    spans = [delegated("ETVK_COPY_INPUTS", 2000, 102_000), delegated("ETVK_COMPUTE_GRAPH_EXECUTE", 200_000, 1_700_000)]
    run = one_delegate_call(
        [
            *spans,
            shader(0, "linear_texture3d", gpu, gpu + 300_000),
            shader(2, "linear_texture3d", gpu + 300_000, gpu + 1_200_000),
            delegated("ETVK_EXECUTE", 1500, 1_901_500),
        ]
    )
    _, rows = opened(tmp_path, "VulkanBackend", {0: [1], 2: [3]}, run, run)
    fields = ["module", "kernel_name", "dispatch_id", "clock", "self_time", "share", "attribution"]
    assert rows.loc["linear_texture3d #2", fields].tolist() == [
        "steps.1",
        "linear_texture3d",
        "2",
        "gpu",
        0.9,
        0.75,
        "exact",
    ]
    assert rows.loc[
        ["ETVK_EXECUTE", "ETVK_COMPUTE_GRAPH_EXECUTE", "DELEGATE_CALL"], "self_time"
    ].tolist() == pytest.approx([0.3, 1.5, 0.1])
