"""The language models' operators, against the kernels in ExecuTorch's wheel."""

import random

import numpy as np
import pytest
import torch

from etscope import ExecutionError, runtime
from etscope.etrecord.record import Record
from etscope.runtime import llm
from etscope.runtime.graph_runner import compile_graph
from etscope.tensors.torch_bridge import to_torch
from tests.stored import stored

pytestmark = pytest.mark.torch

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
TOLERANCE = {torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


@pytest.fixture(scope="module")
def real():
    import executorch.extension.llm.custom_ops.custom_ops  # noqa: F401

    return torch.ops.llama


def attention_cases(dtype, count=24):
    """Query, key, value, start, mask, dropout, is_causal and scale."""
    choose = random.Random(0)
    torch.manual_seed(0)
    for case in range(count):
        batch, key_heads, group = choose.randint(1, 2), choose.randint(1, 3), choose.randint(1, 3)
        capacity = choose.choice([8, 40, 600])  # The kernel takes keys 512 at a time.
        tokens = choose.choice([1, 3, 8])
        start = choose.choice([0, capacity - tokens, choose.randint(0, capacity - tokens)])
        query = torch.randn(batch, tokens, key_heads * group, 16).to(dtype)
        key, value = torch.randn(2, batch, capacity, key_heads, 16).to(dtype)
        mask = None
        if case % 3 == 2:
            mask = torch.randn(tokens, capacity).masked_fill(torch.rand(tokens, capacity) < 0.3, -torch.inf)
            mask[:, 0] = 0
        yield query, key, value, start, mask, 0.0, case % 3 == 0, choose.choice([None, 0.3])


def assert_close(ours, theirs):
    tolerance = TOLERANCE[theirs.dtype]
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_attention(real, dtype):
    for case in attention_cases(dtype):
        assert_close(llm.custom_sdpa(*case), real.custom_sdpa(*case))


def test_a_query_that_may_see_nothing(real):
    query, key, value = torch.randn(3, 1, 2, 1, 8)
    mask = torch.tensor([[0, 0], [-torch.inf, -torch.inf]])
    ours, theirs = (function(query, key, value, 0, mask) for function in (llm.custom_sdpa, real.custom_sdpa))
    torch.testing.assert_close(ours, theirs, equal_nan=True)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_attention_that_updates_its_cache(real, dtype):
    for query, keys, values, start, *rest in attention_cases(dtype, 9):
        new = torch.randn(2, len(keys), query.shape[1], *keys.shape[2:]).to(dtype)
        caches = keys.clone(), values.clone()
        theirs = real.sdpa_with_kv_cache(query, *new, *caches, start, query.shape[1], *rest)
        assert_close(llm.sdpa_with_kv_cache(query, *new, keys, values, start, query.shape[1], *rest), theirs)
        assert torch.equal(keys, caches[0])
        assert torch.equal(values, caches[1])


@pytest.mark.parametrize("by_head", [False, True])
def test_quantized_attention(real, by_head):
    for case in attention_cases(torch.float32, 12):
        shapes = [each.transpose(1, 2).shape if by_head else each.shape for each in case[:3]]
        codes = [torch.randint(-128, 128, shape, dtype=torch.int8) for shape in shapes]
        parameters = []
        for shape in shapes:
            rows = (*shape[:-1], 1)
            parameters += [torch.randint(-20, 20, rows, dtype=torch.int8), torch.rand(rows) / 50]
        arguments = (*codes, *case[3:], *parameters, by_head)
        assert_close(llm.custom_quantized_sdpa(*arguments), real.custom_quantized_sdpa(*arguments))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int8], ids=str)
def test_cache_updates(real, dtype):
    torch.manual_seed(0)
    value, ours = ((9 * torch.randn(2, length, 3, 4)).to(dtype) for length in (3, 7))
    theirs = ours.clone()
    llm.update_cache(value, ours, 4)
    real.update_cache(value, theirs, 4)
    assert torch.equal(ours, theirs)
    indices = torch.tensor([[6, 0, 1], [2, 5, 2]])
    llm.update_cache_with_indices(value, ours, 20, indices)
    real.update_cache_with_indices(value, theirs, 20, indices)
    assert torch.equal(ours, theirs)


@pytest.mark.usefixtures("real")
def test_the_cross_attention_cache():
    value, ours = torch.randn(1, 2, 3, 4), torch.randn(1, 2, 5, 4)
    theirs = ours.clone()
    result = torch.ops.executorch.update_cross_attn_cache(value, theirs)
    assert torch.equal(llm.update_cross_attn_cache(value, ours), result)
    assert torch.equal(ours, theirs)


@pytest.mark.parametrize("tokens, one_gate", [(1, False), (35, False), (35, True)])
def test_the_gated_delta_rule(real, tokens, one_gate):
    torch.manual_seed(0)
    key = torch.nn.functional.normalize(torch.randn(2, 2, tokens, 5), dim=-1)
    decay = torch.rand(key.shape[:3] if one_gate else key.shape) / 2 + 0.5
    query, value, state = torch.randn(2, 4, tokens, 5), torch.randn(2, 2, tokens, 6), torch.randn(2, 2, 5, 6)
    arguments = query, key, value, decay, torch.rand(2, 2, tokens), state
    torch.testing.assert_close(
        llm.gated_delta_rule(*arguments), real.gated_delta_rule(*arguments), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("features", [2, 128, 28 * 4, 28 * 32])
def test_the_hadamard_transform(real, features):
    torch.manual_seed(0)
    rows = torch.randn(3, features)
    assert_close(llm.fast_hadamard_transform(rows), real.fast_hadamard_transform(rows))


ROWS, CACHE = torch.ones(1, 3, 2, 4), torch.ones(1, 8, 2, 4)


@pytest.mark.parametrize(
    "function, arguments, cause",
    [
        (llm.update_cache, (ROWS, CACHE, 6), "3 positions from 6 do not fit a cache of 8"),
        (llm.update_cache, (ROWS, CACHE, -4), "from -4"),
        (llm.update_cache, (ROWS[:, :, :1], CACHE, 0), "does not fit"),
        (llm.update_cache_with_indices, (ROWS, CACHE, 0, torch.tensor([[0, -1, 2]])), "position -1"),
        (llm.custom_sdpa, (ROWS, CACHE, CACHE, 1 << 62), "do not fit a cache of 8"),
        (llm.custom_sdpa, (ROWS, CACHE, CACHE, 0, torch.ones(1, 8)), "the mask is"),
        (llm.custom_sdpa, (ROWS[:, :, :1], CACHE, CACHE, 0), "do not go together"),
        (llm.custom_quantized_sdpa, (ROWS, CACHE, CACHE, 0), "needs scales"),
        (llm.fast_hadamard_transform, (torch.ones(1, 12),), "not 12 features"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(function, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        function(*arguments)


def generation():
    """The inputs and the logits of each step, as ExecuTorch's runtime gave them."""
    with np.load(stored("llama") / "calls.npz") as calls:
        for run in range(4):
            *inputs, logits = (torch.from_numpy(calls[f"{run}/forward/{name}"]) for name in ("in0", "in1", "out0"))
            yield inputs, logits


def assert_same_logits(ours, theirs):
    """Each int8 activation that rounds the other way moves them a little: 40 dB, where a wrong mask gives 30."""
    assert (ours - theirs).norm() < 0.01 * theirs.norm()


def test_a_generation_runs_on_the_reference_runtime():
    method = runtime.load(stored("llama") / "model.pte").load_method()
    for inputs, logits in generation():
        assert_same_logits(method.execute(inputs)[0], logits)
    with pytest.raises(ExecutionError, match="instruction"):
        method.execute([torch.tensor([[1, 2]]), torch.tensor([63])])


def test_the_recorded_graph_generates_the_same_and_changes_no_input():
    record = Record(stored("llama") / "model.etrecord")
    graph = record.method_graph("forward")
    state = {name: to_torch(each) for name, each in record.weights(record.graph_name("forward")).items()}
    run = compile_graph(graph)
    for inputs, logits in generation():
        given = [state[port.target] if port.target else inputs.pop(0) for port in graph.inputs]
        copies = [each.clone() for each in given]
        results = dict(zip((port.target for port in graph.outputs), run(*given), strict=True))
        assert all(map(torch.equal, given, copies))
        assert_same_logits(results.pop(""), logits)
        state |= results
