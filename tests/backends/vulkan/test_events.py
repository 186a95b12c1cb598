"""Real traces of ExecuTorch's Vulkan runtime on Mesa's lavapipe, with the true layer of each shader.

- `cnn`; `block`, a transformer block with an op on the CPU between two calls.
- `int8mlp`, with 8-bit weights; `int8cnn`, two equal residual blocks in static int8.
- `llama`, two layers from ExecuTorch's `export_llm` with a KV cache and 4-bit weights; a prefill and two steps.

Lavapipe cannot compile the last two's integer shaders, so the runtime dispatched empty ones under their names.
The truth is model-labelled for the first two, and is what `lowering.watching` saw for the others.
"""

import json
import random
import re
from contextlib import suppress
from dataclasses import replace

import pytest

from benchmarks.device_attribution import rows_of, score
from etscope import Inspector
from etscope.backends.events import DelegateSite, LoggedEvent, Unexplained
from etscope.backends.vulkan.events import VulkanEvents
from etscope.backends.vulkan.payload import read_payload
from etscope.errors import Damage, MismatchError
from etscope.etrecord.layers import GraphIndex
from etscope.etrecord.record import Record
from tests.stored import DATA

CAPTURES = sorted(path.name for path in (DATA / "devices").glob("vulkan-*"))
CNN = DATA / "devices/vulkan-cnn"
BLOCK = DATA / "devices/vulkan-block"
LLAMA = DATA / "devices/vulkan-llama"
NORM = "_native_batch_norm_legit_no_training"


def opened(folder, *, with_program=True):
    program = folder / "model.pte" if with_program else None
    return Inspector.open(folder / "trace.etdp", etrecord=folder / "model.etrecord", pte=program)


def truth_of(folder):
    return json.loads((folder / "truth.json").read_text())


def shaders(inspector):
    return inspector.table().query("clock == 'gpu'")


def texts_of(folder):
    """The names of the shaders' events, in a capture with one delegate call."""
    found = re.findall(rb'\{"[ -~]+\}', (folder / "trace.etdp").read_bytes())
    return sorted({text.decode() for text in found}, key=lambda text: json.loads(text)["dispatch_id"])


def explained(texts, folder=None):
    events = [LoggedEvent(name=text, metadata=b"", start=1, end=2, inside_call=False) for text in texts]
    site = DelegateSite(events=events)
    if folder:
        record = Record(folder / "model.etrecord")
        site.graph = GraphIndex(record.method_graph("forward"))
        site.handles = record.methods["forward"].handles[0]
    return VulkanEvents().explain(site)


@pytest.mark.parametrize("with_program", [True, False])
@pytest.mark.parametrize("name", CAPTURES)
def test_every_compute_shader_has_its_true_layer(name, with_program):
    folder = DATA / "devices" / name
    inspector = opened(folder, with_program=with_program)
    result = score(inspector, truth_of(folder))
    assert (result.wrong, result.unlinked) == ([], [])
    assert result.right >= 6
    assert set(shaders(inspector)["attribution"]) == {"inferred", "none"}


@pytest.mark.parametrize("with_program", [True, False])
@pytest.mark.parametrize("folder", [CNN, BLOCK])
def test_layout_shaders_have_their_role_and_the_module_that_holds_them(folder, with_program):
    table = shaders(opened(folder, with_program=with_program))
    for event in truth_of(folder):
        row = rows_of(event, table).squeeze()
        assert (row["module"], row["role"] or "compute") == (event["module"], event["role"]), event["event"]


def test_staging_shaders_belong_to_no_operator():
    staging = shaders(opened(BLOCK)).query("kernel_name.str.contains('nchw')")
    assert len(staging) == 4
    assert staging[["op", "operator", "operator_id", "module", "inputs"]].isna().all(axis=None)


def test_fused_ops_are_listed():
    rows = shaders(opened(CNN, with_program=False)).set_index("module")
    assert rows.loc["stem", ["op", "fused"]].tolist() == ["convolution", f"{NORM}, relu"]
    assert rows.loc[["squeeze", "head"], ["op", "fused"]].values.tolist() == [["convolution", None], ["linear", None]]


@pytest.mark.parametrize("with_program", [True, False])
def test_the_backends_own_fusions_are_listed(with_program):
    rows = shaders(opened(LLAMA, with_program=with_program)).dropna(subset="fused")
    fused = {op: set(group) for op, group in rows.groupby("op")["fused"]}
    assert fused["rms_norm"] == {"mul, mean, add, rsqrt, mul, mul"}
    assert fused["sdpa_with_kv_cache"] == {"update_cache, update_cache"}
    assert [text.split(", ").count("mul") for text in fused["apply_rotary_emb"]] == [8]
    rows = shaders(opened(DATA / "devices/vulkan-int8cnn", with_program=with_program))
    assert set(rows.query("module == '2' and role.isna()")[["op", "fused"]].itertuples(index=False)) == {
        ("add", "relu")
    }


def test_the_work_of_a_convolution_with_two_shaders_and_padded_weights_counts_once():
    work = opened(DATA / "devices/vulkan-int8cnn").roofline()
    per_input_channel = 2 * 8 * 8 * 8 * 9
    expected = {"0": 3, "1.conv1": 8, "1.conv2": 8, "2.conv1": 8, "2.conv2": 8}
    assert sorted(zip(work["module"], work["flops"] / per_input_channel, strict=True)) == sorted(expected.items())


def test_the_bounds_of_dynamic_sizes_are_not_taken_for_the_work_done():
    inspector = Inspector.open(LLAMA / "trace.etdp")
    assert shaders(inspector).query("op == 'rms_norm'")["outputs"].str.endswith("64]*").tolist() == [True] * 5
    assert inspector.roofline()[["flops", "gflops"]].isna().all(axis=None)


def test_a_trace_alone_gives_ops_roles_and_shapes():
    inspector = Inspector.open(CNN / "trace.etdp")
    alone = shaders(inspector).set_index("name")
    columns = ["op", "role", "inputs", "operator"]
    assert alone[columns].equals(shaders(opened(CNN)).set_index("name")[columns])
    assert alone.loc["conv2d_clamp_float #1", "op"] == "convolution"
    assert alone["module"].isna().all()
    multiplies = [24 * 24 * 8 * 3 * 9, 12 * 12 * 48 * 8 * 9, 12 * 12 * 12 * 48, 108 * 10]
    assert sorted(inspector.roofline()["flops"]) == sorted(2 * each for each in multiplies)


def test_the_hosts_spans_nest_and_the_shaders_stand_outside_them():
    inspector = opened(CNN)
    table = inspector.table()
    assert table.query("clock == 'cpu'")["self_time"].sum() == pytest.approx(
        inspector.table("method")["total_time"].item()
    )
    assert shaders(inspector)["share"].sum() == pytest.approx(1)


def test_memory_counts_the_weights_of_each_module():
    parameters = {"stem": 8 * 27 + 8, "body": 48 * 72 + 48, "squeeze": 12 * 48 + 12, "head": 1080 + 10}
    weights = opened(CNN).memory("weights")
    assert dict(zip(weights["module"], weights["bytes"], strict=True)) == {k: 4 * n for k, n in parameters.items()}
    assert Inspector.open(CNN / "model.pte").memory("weights")["bytes"].sum() == 4 * sum(parameters.values())
    block = opened(BLOCK).memory("weights").set_index("module")["bytes"]
    assert block[["attn.key", "attn.value", "norm2"]].tolist() == [4 * 33 * 16, 4 * 33 * 48, 4 * 64]


@pytest.mark.parametrize("traced", CAPTURES)
def test_the_files_of_another_model_are_refused(traced):
    folder = DATA / "devices" / traced
    for other in (DATA / "devices" / name for name in CAPTURES if name != traced):
        for files in ({"etrecord": other / "model.etrecord"}, {"pte": other / "model.pte"}):
            with pytest.raises(MismatchError):
                Inspector.open(folder / "trace.etdp", **files).table()


@pytest.mark.parametrize(
    "old, new, reason",
    [
        ("aten.avg_pool2d", "aten.max_pool2d", "is not in the record"),
        ("[48, 8, 3, 3]", "[48, 8, 5, 5]", "is not in the record"),
        ('"values": [4, 4]', '"values": [4, 3]', "is not in the record"),
        ("aten.linear.default", "et_vk.linear_q4gsw.default", "is not in the record"),
        ("aten.linear.default", "et_vk.something_new.default", "no operator for the record's addmm in head"),
    ],
)
def test_a_shader_that_differs_from_the_record_is_named(old, new, reason):
    texts = texts_of(CNN)
    assert any(old in text for text in texts)
    with pytest.raises(Unexplained, match=reason):
        explained([text.replace(old, new) for text in texts], CNN)


def test_an_unknown_fusion_gets_the_layer_between_its_neighbours():
    texts = [text.replace("aten.avg_pool2d", "et_vk.something_new") for text in texts_of(CNN)]
    (kernel,) = (each for each in explained(texts, CNN) if each.op == "something_new")
    assert (kernel.layer.module, [node.op for node in kernel.nodes]) == ("avg", ["avg_pool2d"])


def test_a_shader_that_may_be_either_of_two_layers_gets_none():
    """A second call of `pool` on the same tensor, in another module and under the same handle, leaves no clue."""
    record = Record(CNN / "model.etrecord")
    graph = record.method_graph("forward")
    pool, other = (next(node for node in graph.nodes if node.module == name) for name in ("pool", "avg"))
    twin = replace(pool, name="twin", outputs=("twin", "twin_indices"), metadata=other.metadata)
    logged = [LoggedEvent(name=texts_of(CNN)[2], metadata=b"", start=1, end=2, inside_call=False)]
    modules = []
    for nodes in ([pool], [twin], [pool, twin]):
        index = GraphIndex(replace(graph, nodes=nodes))
        (kernel,) = VulkanEvents().explain(DelegateSite(events=logged, graph=index, handles=(pool.handle,)))
        modules.append(kernel.layer.module)
    assert modules == ["pool", "avg", None]


def test_events_with_no_node_ids_and_in_another_order_are_linked_alike():
    texts = texts_of(CNN)
    older = [re.sub(r'"delegate_node_id": \d+, ', "", text) for text in reversed(texts)]
    assert [each.layer for each in explained(older, CNN)][::-1] == [each.layer for each in explained(texts, CNN)]


def test_events_that_are_not_json():
    unbounded = texts_of(CNN)[1].replace("1.79769e+308", "inf")
    texts = ['{Blit_Float_to_Half, "dispatch_id": 3}', "nchw_to_image_texture3d_float_0", unbounded]
    blit, staging, convolution = explained(texts)
    assert (blit.name, blit.role, blit.clock) == ("Blit_Float_to_Half #3", "conversion", "gpu")
    assert (staging.name, staging.role) == (texts[1], "layout")
    assert str(convolution.outputs[0]) == "float32[1,8,24,24]"


def test_damaged_events_are_refused_or_keep_their_true_layers():
    texts = texts_of(CNN)
    true_modules = [kernel.layer.module for kernel in explained(texts, CNN)]
    generator = random.Random(0)
    for _ in range(200):
        damaged = list(texts)
        number = generator.randrange(len(texts))
        at = generator.randrange(len(texts[number]))
        damaged[number] = texts[number][:at] + generator.choice('0-9"[]{}x') + texts[number][at + 1 :]
        with suppress(Unexplained):
            for kernel, module in zip(explained(damaged, CNN), true_modules, strict=True):
                assert kernel.role == "layout" or kernel.layer.module in (None, module), damaged[number]


def test_a_damaged_payload_raises_only_damage():
    data = (CNN / "model.pte").read_bytes()
    payload = data[data.index(b"VH00") - 4 :][:4096]
    assert len(read_payload(memoryview(payload)).operators) == 8
    generator = random.Random(0)
    for _ in range(200):
        damaged = bytearray(payload)
        damaged[generator.randrange(len(payload))] = generator.randrange(256)
        with suppress(Damage):
            read_payload(memoryview(damaged))
    with pytest.raises(Damage, match="cut short"):
        read_payload(memoryview(payload[:10]))
