"""Profile GPT-2 with a KV cache on the real runtime: `python llm_decode.py [--tiny]`.

It needs executorch, and transformers for distilgpt2's weights; `--tiny` uses a small random model instead.
"""

import sys
from pathlib import Path

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch import nn

import etscope

STEPS = 200
CONTEXT = 256  # The most positions that the cache may hold.
HEAD_WIDTH = 64
GPT2_POSITIONS = 1024
PROMPT = "The quickest way to make a model run faster on a phone is to"
CHECKPOINT = "distilbert/distilgpt2"
POSITION_AXIS = 3  # The cache is [layer, key or value, head, position, HEAD_WIDTH].


class Attention(nn.Module):
    """The submodules here and below have the checkpoint's names."""

    def __init__(self, width):
        super().__init__()
        self.c_attn = nn.Linear(width, 3 * width)
        self.c_proj = nn.Linear(width, width)

    def forward(self, x, past):
        # Each is [head, position, HEAD_WIDTH].
        query, key, value = self.c_attn(x).unflatten(-1, (3, -1, HEAD_WIDTH)).permute(1, 2, 0, 3)
        keys = key if past is None else torch.cat([past[0], key], 1)
        values = value if past is None else torch.cat([past[1], value], 1)
        scores = query @ keys.transpose(1, 2) / HEAD_WIDTH**0.5
        if past is None:  # No token of the prompt may see a later one.
            scores = scores + torch.full((len(x), len(x)), -torch.inf).triu(1)
        attended = (scores.softmax(-1) @ values).transpose(0, 1).flatten(1)
        return self.c_proj(attended), torch.stack([key, value])


class Mlp(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.c_fc = nn.Linear(width, 4 * width)
        self.c_proj = nn.Linear(4 * width, width)

    def forward(self, x):
        hidden = self.c_fc(x)
        # GELU's tanh approximation, op by op.
        activated = 0.5 * hidden * (1 + torch.tanh(0.7978845608 * (hidden + 0.044715 * hidden**3)))
        return self.c_proj(activated)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.ln_1 = nn.LayerNorm(width)
        self.attn = Attention(width)
        self.ln_2 = nn.LayerNorm(width)
        self.mlp = Mlp(width)

    def forward(self, x, past):
        attended, entry = self.attn(self.ln_1(x), past)
        x = x + attended
        return x + self.mlp(self.ln_2(x)), entry


class Gpt2(nn.Module):
    """Returns the next token's logits and the new cache entries. The caller keeps the cache for both methods."""

    def __init__(self, words, width, depth):
        super().__init__()
        self.wte = nn.Embedding(words, width)
        self.wpe = nn.Embedding(GPT2_POSITIONS, width)
        self.h = nn.ModuleList(Block(width) for _ in range(depth))
        self.ln_f = nn.LayerNorm(width)
        self.lm_head = nn.Linear(width, words, bias=False)

    def forward(self, tokens, positions, cache=None):
        x = self.wte(tokens) + self.wpe(positions)
        entries = []
        for index, block in enumerate(self.h):
            x, entry = block(x, None if cache is None else cache[index])
            entries.append(entry)
        return self.lm_head(self.ln_f(x[-1:])), torch.stack(entries)


def distilgpt2():
    """The model, and the prompt's tokens."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    weights = {}
    for name, value in AutoModelForCausalLM.from_pretrained(CHECKPOINT).state_dict().items():
        is_transposed = ".c_" in name and value.dim() == 2  # The checkpoint keeps these as [in, out].
        weights[name.removeprefix("transformer.")] = value.T if is_transposed else value
    model = Gpt2(words=50257, width=768, depth=6)
    model.load_state_dict(weights)
    return model, AutoTokenizer.from_pretrained(CHECKPOINT)(PROMPT).input_ids


def tiny():
    return Gpt2(words=100, width=64, depth=2), [5, 6, 7, 8]


def inputs_for(tokens):
    return torch.tensor(tokens), torch.arange(len(tokens))


def export(model, prompt, folder):
    """Leave a program with the methods `prefill` and `decode`, and its record, in `folder`."""
    _, cache = model(*inputs_for(prompt))
    one_step = (torch.tensor([0]), torch.tensor([len(prompt)]), cache)
    growing_cache = {POSITION_AXIS: torch.export.Dim("past", min=2, max=CONTEXT)}
    methods = {
        "prefill": torch.export.export(model, inputs_for(prompt)),
        "decode": torch.export.export(model, one_step, dynamic_shapes=(None, None, growing_cache)),
    }
    edge = to_edge_transform_and_lower(methods, partitioner=[XnnpackPartitioner()], generate_etrecord=True)
    program = edge.to_executorch()
    folder.mkdir(exist_ok=True)
    (folder / "model.pte").write_bytes(program.buffer)
    program.get_etrecord().save(folder / "model.etrecord")


def generate(model, prompt, folder):
    """Decode greedily on the real runtime, leave the trace in `folder`, and check the last step against `model`."""
    program = Runtime.get().load_program(folder / "model.pte", enable_etdump=True)
    logits, cache = program.load_method("prefill").execute(inputs_for(prompt))
    decode = program.load_method("decode")
    tokens = list(prompt)
    for _ in range(STEPS):
        token = int(logits.argmax())
        logits, entry = decode.execute((torch.tensor([token]), torch.tensor([len(tokens)]), cache))
        tokens.append(token)
        cache = torch.cat([cache, entry], POSITION_AXIS)
    program.write_etdump_result_to_file(str(folder / "trace.etdp"), None)
    expected, _ = model(*inputs_for(tokens))
    torch.testing.assert_close(logits, expected, atol=1e-2, rtol=1e-3)


def main():
    folder = Path("llm")
    model, prompt = tiny() if "--tiny" in sys.argv else distilgpt2()
    model.eval()
    with torch.no_grad():
        export(model, prompt, folder)
        generate(model, prompt, folder)
    print(etscope.Inspector.open(folder))


if __name__ == "__main__":
    main()
