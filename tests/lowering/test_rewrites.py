"""Each rewrite against eager PyTorch, on seeded shapes, masks and extreme values; and all of them on ExecuTorch."""

import math
import random

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

import etscope
from etscope.lowering.rewrites import REWRITES, rewritten
from tests import models, oracle, sharing

pytestmark = pytest.mark.torch

CASES = {}


def case(name):
    return lambda make: CASES.setdefault(name, []).append(make) or make


class Call(nn.Module):
    def __init__(self, function, *weights):
        super().__init__()
        self.function, self.weights = function, nn.ParameterList(weights)

    def forward(self, *inputs):
        return self.function(*inputs, *self.weights)


def sizes(chance, count, least=2):
    return [chance.randint(least, 7) for _ in range(count)]


def extreme(*shape):
    values = torch.randn(shape) * torch.tensor([1e-20, 1e-3, 1, 1, 1e3, 1e8])[torch.randint(6, shape)]
    return values.masked_fill(torch.rand(shape) < 0.1, 0)


def with_specials(*shape):
    return torch.where(
        torch.rand(shape) < 0.1, torch.tensor([math.inf, -math.inf, math.nan])[torch.randint(3, shape)], extreme(*shape)
    )


def mask_of(*shape):
    mask = torch.rand(shape) < 0.6
    mask[..., 0, :] = False
    return mask


@case("attention")
def masked_attention(chance):
    batch, heads, rows, columns, width = sizes(chance, 5)
    groups = chance.choice([1, 2])
    mask = mask_of(chance.choice([1, batch]), 1, rows, columns)
    if chance.random() < 0.5:  # A row may have both kinds of masking, and then attends to the lesser.
        low = torch.tensor([-math.inf, torch.finfo().min])[torch.randint(2, mask.shape)]
        low[..., 0, :] = -math.inf
        mask = torch.where(mask, torch.randn(mask.shape), low)
    key, value = torch.randn(2, batch, heads, columns, width)
    query = torch.randn(batch, heads * groups, rows, width) * 5
    return Call(lambda *x: F.scaled_dot_product_attention(*x, enable_gqa=True)), (query, key, value, mask)


@case("attention")
def causal_attention(chance):
    heads, rows, columns, width = sizes(chance, 4)
    function = Call(lambda *x: F.scaled_dot_product_attention(*x, is_causal=True, scale=0.3))
    return function, (torch.randn(heads, rows, width), *torch.randn(2, heads, columns, width))


@case("attention")
def attention_with_a_stored_bias(chance):
    heads, rows = sizes(chance, 2)
    mask = torch.zeros(1, 1, rows, rows).masked_fill(~mask_of(1, 1, rows, rows), -math.inf)
    function = Call(
        lambda x, mask, bias: F.scaled_dot_product_attention(x, x, x, bias + mask), torch.randn(heads, rows, rows)
    )
    return function, (torch.randn(1, heads, rows, 4), mask)


@case("masked-scores")
def hand_written_attention(chance):
    heads, rows = sizes(chance, 2)
    fill = chance.choice([-math.inf, -1e9, torch.finfo().min])
    function = Call(lambda x, mask: (x @ x.mT / 2).masked_fill(mask, fill).softmax(-1))
    return function, (torch.randn(heads, rows, 4) * 30, ~mask_of(1, rows, rows))


@case("no-ops")
def no_ops(chance):
    function = Call(lambda x: F.pad(F.dropout(x + 1, training=False).expand(x.shape).clone(), (0, 0))[:, :99] * 2)
    return function, (with_specials(*sizes(chance, 3)),)


@case("repeats")
def repeats(chance):
    return Call(lambda x: (x.cos() * 1 + x.cos() * 1.5, x.cos())), (with_specials(*sizes(chance, 2)),)


@case("gelu")
def exact_gelu(chance):
    return Call(lambda x: x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0)))), (extreme(*sizes(chance, 2)),)


@case("powers")
def tanh_gelu(chance):
    def gelu(x):
        return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0)))), x**2.0

    return Call(gelu), (extreme(*sizes(chance, 2)),)


@case("linear")
def stored_matrices(chance):
    rows, before, after = sizes(chance, 3)
    weights = torch.randn(before, after), torch.randn(after), torch.randn(2 * after, before)
    function = Call(lambda x, w, b, packed: torch.addmm(b, x, w) + x @ w + F.linear(x, packed[after:]), *weights)
    return function, (torch.randn(rows, before),)


@case("products")
def products(chance):
    *batch, rows, inner, columns = sizes(chance, chance.randint(3, 5), least=1)
    return Call(torch.matmul), (torch.randn(*batch, rows, inner), torch.randn(*batch, inner, columns))


@case("powers")
def powers(chance):
    return Call(lambda x: (x**2.0, x**3, x**4.0, x**0.5)), (with_specials(*sizes(chance, 2)),)


@case("scalars")
def scalars(chance):
    function = Call(lambda x: (1 - x, x.reciprocal(), torch.ops.aten.mul.Scalar(x, 3), torch.rsub(x, 1, alpha=2)))
    return function, (with_specials(*sizes(chance, 2)),)


@case("softmax")
def softmax(chance):
    axis = chance.randint(0, 2)
    return Call(lambda x: x.softmax(axis).view(-1)), (extreme(*sizes(chance, 4)),)


@case("means")
def means(chance):
    shape, keeps = sizes(chance, chance.randint(3, 5)), chance.random() < 0.5
    first = chance.randrange(len(shape) - 1)
    function = Call(lambda x: (x.mean((first, first + 1), keeps), x.sum(-1, keeps), x.mean((0, 2))))
    return function, (torch.randn(shape) * 1e6 + 1e7,)


@case("group-norm")
def group_norm(chance):
    groups, size = chance.randint(1, 4), chance.randint(1, 3)
    x = torch.randn(2, groups * size, *sizes(chance, chance.randint(1, 3), least=3)) * 10 + 100
    return Call(lambda x, *affine: F.group_norm(x, groups, *affine), *torch.randn(2, groups * size)), (x,)


@case("pools")
def pools(chance):
    stride, padding = chance.choice([None, 1, 2]), chance.choice([1, (0, 1), (1, 0)])
    return Call(lambda x: F.avg_pool2d(x, 3, stride, padding)), (torch.randn(sizes(chance, 4, least=3)) * 1e6 + 1e7,)


@case("upsampling")
def upsampling(chance):
    factors = chance.choice([2.0, (1.0, 3.0), (3.0, 2.0)])
    function = Call(lambda x: (F.interpolate(x, scale_factor=factors), F.interpolate(x, scale_factor=1.5)))
    return function, (with_specials(*sizes(chance, 4)),)


@case("slices")
def slices(chance):
    shift, axis = chance.randint(-9, 9), chance.randint(-3, 2)

    def function(x):
        parts = x.select(axis, -1), *x.split(2, axis), *x.unbind(axis), x.roll((shift, 1), (axis, 0))
        return [part.unsqueeze(0).squeeze(0) * 2 for part in parts]

    return Call(function), (with_specials(*sizes(chance, 3, least=3)),)


@case("overwrites")
def overwrites(chance):
    start, count = chance.randint(0, 2), chance.randint(2, 4)

    def function(x, new):
        written = x.clone()
        written[:, torch.arange(count) + start] = new
        return (
            written,
            new.index_copy(1, torch.arange(count), new * 2),
            x.index_copy(1, torch.arange(count).flip(0), new),
            x.index_copy(1, torch.arange(0), new[:, :0]),
        )

    return Call(function), (with_specials(2, start + count + chance.randint(0, 2), 3), with_specials(2, count, 3))


@case("broadcasts")
def broadcasts(chance):
    times = chance.randint(2, 4)
    return Call(lambda x: x[:, None].expand(-1, times, -1).reshape(-1, 3)), (with_specials(4, 3),)


@case("folding")
def folding(chance):
    rows, columns = sizes(chance, 2)
    function = Call(
        lambda x, w: (x + (w.exp() @ w.T).chunk(2)[0].sum() + torch.arange(columns), w * 2), torch.randn(rows, 3)
    )
    return function, (extreme(rows, columns),)


def run(exported, *inputs):
    return exported.module()(*inputs)


@pytest.mark.parametrize(
    "name, make",
    [(name, make) for name, makes in CASES.items() for make in makes],
    ids=lambda x: getattr(x, "__name__", x),
)
def test_a_rewrite_gives_what_eager_pytorch_does(name, make):
    for seed in range(4):
        torch.manual_seed(seed)
        model, inputs = make(random.Random(seed))
        programs, changes = rewritten({"forward": torch.export.export(model, inputs)})
        assert name in {change.rewrite for change in changes}
        torch.testing.assert_close(
            run(programs["forward"], *inputs), model(*inputs), equal_nan=True, atol=2e-5, rtol=2e-5
        )


def test_every_rewrite_has_a_case():
    assert {each.name for each in REWRITES} == {*CASES, "dynamic-views"}


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        made = [make(random.Random(1)) for makes in CASES.values() for make in makes]
        self.cases = nn.ModuleList(model for model, _ in made)
        self.inputs = [
            [
                x.nan_to_num(1, 2, -math.inf if x.dim() == 4 and "attention" in str(model.function) else 3)
                if x.is_floating_point()
                else x
                for x in inputs
            ]
            for model, inputs in made
        ]

    def forward(self, inputs):
        return [model(*own) for model, own in zip(self.cases, inputs, strict=True)]


def test_executorch_gives_the_same_and_each_node_keeps_its_layer():
    model = Everything()
    inspector = etscope.profile(etscope.rewrite(torch.export.export(model, (model.inputs,))), runs=1, warmup=0)
    assert inspector.numerics().attrs["verdict"] == "match"
    rows = inspector.table("event").dropna(subset="op")
    assert (
        rows["module"].dropna().str.startswith("cases.").all() and rows["source"].dropna().str.contains(__file__).all()
    )
    left = set(rows.loc[rows["kind"] == "operator", "op"])
    assert not left & {"_softmax", "bmm", "addmm", "native_group_norm", "avg_pool2d", "roll", "expand_copy", "erf"}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.projections, self.norm = nn.ModuleList(nn.Linear(16, width) for width in (16, 8, 8)), nn.RMSNorm(16)

    def forward(self, x, keep):
        batch, length, _ = x.shape
        query, key, value = (each(self.norm(x)).view(batch, length, -1, 4).transpose(1, 2) for each in self.projections)
        mask = keep[:, None, None, :] & torch.ones(length, length, dtype=torch.bool).tril()
        mixed = F.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)
        return mixed + F.scaled_dot_product_attention(query, query, query, is_causal=True)


@pytest.mark.parametrize("has_dynamic_batch", [False, True])
def test_dynamic_sizes_stay_dynamic_and_a_left_padded_mask_gives_no_nan(tmp_path, has_dynamic_batch):
    model, length = Block().eval(), Dim("length", min=2, max=40)
    dims = {1: length} | ({0: Dim("batch", min=2, max=5)} if has_dynamic_batch else {})
    exported = torch.export.export(
        model, (torch.randn(3, 6, 16), torch.ones(3, 6, dtype=torch.bool)), dynamic_shapes=(dims, dims)
    )
    programs, changes = rewritten({"forward": exported})
    assert {"attention", "means"} <= {change.rewrite for change in changes}
    assert has_dynamic_batch or "dynamic-views" in {change.rewrite for change in changes}
    etscope.profile(programs, runs=1, warmup=0, folder=tmp_path)
    for size in (2, 7, 40):
        batch = 5 if has_dynamic_batch else 3
        inputs = torch.randn(batch, size, 16), (torch.arange(size) >= size // 2).repeat(batch, 1)
        ((output,),) = oracle.run(tmp_path, [("forward", inputs)], trace=None)
        torch.testing.assert_close(output, model(*inputs), atol=1e-4, rtol=1e-4)


def test_state_is_not_folded_and_the_given_program_stays_as_it_was():
    class Smooths(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("level", torch.randn(4))
            self.gain = nn.Parameter(torch.randn(4), requires_grad=False)

        def forward(self, x):
            before = self.level.clone()
            self.level.copy_(0.5 * self.level + x * self.gain.exp())
            return before.view(2, 2)

    model = Smooths()
    exported = torch.export.export(Smooths(), (torch.ones(4),))
    model.load_state_dict(exported.state_dict)
    code, new = exported.graph_module.code, etscope.rewrite(exported)
    assert new is not exported and exported.graph_module.code == code and "gain" in exported.state_dict
    module = new.module()
    for x in torch.randn(3, 4):
        torch.testing.assert_close(module(x), model(x))


def test_a_buffer_that_another_method_writes_is_not_folded():
    programs = {name: torch.export.export(module, sharing.INPUTS) for name, module in sharing.methods().items()}
    new = etscope.rewrite(programs)
    written = set(programs["write"].run_decompositions({}).graph_signature.buffers_to_mutate.values())
    assert written and written <= set(new["read"].graph_signature.buffers)


def test_quantized_weights_stay_quantized():
    model, inputs = models.encoder(width=32, depth=1)
    exported = torch.export.export(oracle.quantize(model, inputs, dynamic=True), inputs)
    new = etscope.rewrite(exported)

    def int8_bytes(program):
        return sum(
            each.numel() for each in (program.state_dict | program.constants).values() if each.dtype == torch.int8
        )

    assert new is not exported and int8_bytes(new) == int8_bytes(exported) > 0
    torch.testing.assert_close(run(new, *inputs), run(exported, *inputs), atol=0.02, rtol=0)


def test_folding_does_not_store_a_huge_result_nor_a_tied_weight_twice():
    model = Call(lambda x, w: (x @ w.T, x[:1, :1] + w[:, :1].exp() * torch.ones(1, 4000)), torch.randn(500, 8))
    new = etscope.rewrite(torch.export.export(model, (torch.randn(2, 8),)))
    assert sum(each.numel() for each in (new.state_dict | new.constants).values()) < 500 * 8 + 5000


def test_a_program_with_nothing_to_rewrite_is_returned_itself():
    exported = torch.export.export(nn.Linear(2, 2), (torch.ones(1, 2),))
    assert etscope.rewrite(exported) is exported
    with pytest.raises(ValueError, match="no rewrite 'fold'"):
        etscope.rewrite(exported, skip=["fold"])
