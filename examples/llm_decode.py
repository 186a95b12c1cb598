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

STEPS, CONTEXT = 200, 256


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.c_attn, self.c_proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x, past):
        query, key, value = self.c_attn(x).unflatten(-1, (3, -1, 64)).permute(1, 2, 0, 3)
        keys, values = (key, value) if past is None else (torch.cat([past[0], key], 1), torch.cat([past[1], value], 1))
        scores = query @ keys.transpose(1, 2) / 8
        if past is None:
            scores = scores + torch.full((len(x), len(x)), -torch.inf).triu(1)
        return self.c_proj((scores.softmax(-1) @ values).transpose(0, 1).flatten(1)), torch.stack([key, value])


class Mlp(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.c_fc, self.c_proj = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        hidden = self.c_fc(x)
        return self.c_proj(0.5 * hidden * (1 + torch.tanh(0.7978845608 * (hidden + 0.044715 * hidden**3))))


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.ln_1, self.attn, self.ln_2, self.mlp = (
            nn.LayerNorm(width),
            Attention(width),
            nn.LayerNorm(width),
            Mlp(width),
        )

    def forward(self, x, past):
        attended, entry = self.attn(self.ln_1(x), past)
        x = x + attended
        return x + self.mlp(self.ln_2(x)), entry


class Gpt2(nn.Module):
    """Returns the next token's logits and the new cache entries. The caller keeps the cache for both methods."""

    def __init__(self, words, width, depth):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(words, width), nn.Embedding(1024, width)
        self.h = nn.ModuleList(Block(width) for _ in range(depth))
        self.ln_f, self.lm_head = nn.LayerNorm(width), nn.Linear(width, words, bias=False)

    def forward(self, tokens, positions, cache=None):
        x, entries = self.wte(tokens) + self.wpe(positions), []
        for index, block in enumerate(self.h):
            x, entry = block(x, None if cache is None else cache[index])
            entries.append(entry)
        return self.lm_head(self.ln_f(x[-1:])), torch.stack(entries)


def distilgpt2():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, source = Gpt2(50257, 768, 6), AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").state_dict()
    model.load_state_dict(
        {
            name.removeprefix("transformer."): value.T if ".c_" in name and value.dim() == 2 else value
            for name, value in source.items()
        }
    )
    return model, AutoTokenizer.from_pretrained("distilbert/distilgpt2")(
        "The quickest way to make a model run faster on a phone is to"
    ).input_ids


def generate(model, prompt, folder):
    """Export both methods, decode greedily on the real runtime, and leave a capture in `folder`."""
    start = torch.tensor(prompt), torch.arange(len(prompt))
    step = torch.tensor([0]), torch.tensor([len(prompt)]), model(*start)[1]
    methods = {
        "prefill": torch.export.export(model, start),
        "decode": torch.export.export(
            model, step, dynamic_shapes=(None, None, {3: torch.export.Dim("past", min=2, max=CONTEXT)})
        ),
    }
    lowered = to_edge_transform_and_lower(
        methods, partitioner=[XnnpackPartitioner()], generate_etrecord=True
    ).to_executorch()
    folder.mkdir(exist_ok=True)
    (folder / "model.pte").write_bytes(lowered.buffer)
    lowered.get_etrecord().save(folder / "model.etrecord")

    program = Runtime.get().load_program(folder / "model.pte", enable_etdump=True)
    logits, cache = program.load_method("prefill").execute(start)
    decode, tokens = program.load_method("decode"), list(prompt)
    for _ in range(STEPS):
        tokens.append(int(logits.argmax()))
        logits, entry = decode.execute((torch.tensor(tokens[-1:]), torch.tensor([len(tokens) - 1]), cache))
        cache = torch.cat([cache, entry], 3)
    program.write_etdump_result_to_file(str(folder / "trace.etdp"), None)
    torch.testing.assert_close(logits, model(torch.tensor(tokens), torch.arange(len(tokens)))[0], atol=1e-2, rtol=1e-3)


def answer(folder):
    inspector = etscope.Inspector.open(folder)
    prefill, decode = (inspector.table("method", method=name).iloc[0] for name in ("prefill", "decode"))
    print(f"Time to first token: {prefill.total_time:.1f} ms, after {prefill.load_time:.0f} ms of loading")
    print(f"Decoding: {decode.runs_per_second:.1f} tokens per second over {decode.runs} steps")
    print(f"Each position adds {decode.growth_per_run * 1000:.1f} us to a step")
    shares = inspector.table("module", method="decode", group="h.*").set_index("module")["total_share"]
    print(f"Attention {shares['h.*.attn']:.0%}, MLP {shares['h.*.mlp']:.0%}, head {shares['lm_head']:.0%}")
    fallen = inspector.delegation(method="decode").query("undelegated > 0").nlargest(4, "undelegated_time")
    print(
        "Fell back:",
        ", ".join(f"{row.undelegated} x {row.op} ({row.undelegated_time:.2f} ms)" for row in fallen.itertuples()),
    )


if __name__ == "__main__":
    with torch.no_grad():
        model, prompt = (Gpt2(100, 64, 2), [5, 6, 7, 8]) if "--tiny" in sys.argv else distilgpt2()
        generate(model.eval(), prompt, Path("llm"))
    answer("llm")
