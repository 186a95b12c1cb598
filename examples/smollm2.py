"""Export SmolLM2 with ExecuTorch's `export_llm`, generate, and ask etscope about it: `python smollm2.py FOLDER`.

It needs executorch and transformers. The two exports take up to half an hour, and are kept in FOLDER for the next time.
"""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import torch
import transformers

CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The quickest way to make a language model run faster on a phone is to"
STEPS = 200
STEPS_CHECKED = 7  # Every tensor of these is captured.

# Parts of a parameter's name in the checkpoint, and in ExecuTorch's Llama.
RENAMED = {
    "model.": "",
    "embed_tokens": "tok_embeddings",
    "lm_head": "output",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attention.wq",
    "self_attn.k_proj": "attention.wk",
    "self_attn.v_proj": "attention.wv",
    "self_attn.o_proj": "attention.wo",
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.down_proj": "feed_forward.w2",
    "mlp.up_proj": "feed_forward.w3",
}
SETTINGS = [
    "base.model_class=smollm2",
    "model.use_kv_cache=True",
    "model.use_sdpa_with_kv_cache=True",
    "model.enable_dynamic_shape=True",
    "export.max_seq_length=128",
    "export.max_context_length=512",
    "debug.generate_etrecord=True",
]
FOUR_BITS = [
    "backend.xnnpack.enabled=True",
    "backend.xnnpack.extended_ops=True",
    "quantization.qmode=8da4w",
    "quantization.group_size=32",
    "quantization.embedding_quantize='8,0'",
]


def convert_checkpoint(folder):
    """Write the weights and sizes as `export_llm` takes them."""
    model = transformers.AutoModelForCausalLM.from_pretrained(CHECKPOINT, dtype=torch.float32)
    weights = {}
    for name, tensor in model.state_dict().items():
        for theirs, ours in RENAMED.items():
            name = name.replace(theirs, ours)
        weights[name] = tensor
    torch.save(weights, folder / "weights.pth")
    config = model.config
    params = {
        "dim": config.hidden_size,
        "hidden_dim": config.intermediate_size,
        "n_layers": config.num_hidden_layers,
        "n_heads": config.num_attention_heads,
        "n_kv_heads": config.num_key_value_heads,
        "vocab_size": config.vocab_size,
        "norm_eps": config.rms_norm_eps,
        "rope_theta": float(config.rope_parameters["rope_theta"]),
        "use_hf_rope": True,
    }
    (folder / "params.json").write_text(json.dumps(params))


def export(folder, name, settings):
    """`export_llm` writes etrecord.bin beside the program."""
    target = folder / name
    if not (target / "etrecord.bin").exists():
        target.mkdir(parents=True, exist_ok=True)
        convert_checkpoint(folder)
        files = ["base.params=../params.json", "base.checkpoint=../weights.pth", "export.output_name=model.pte"]
        overrides = [f"++{setting}" for setting in (*files, *SETTINGS, *settings)]
        command = [sys.executable, "-m", "executorch.extension.llm.export.export_llm", *overrides]
        subprocess.run(command, cwd=target, check=True)
    return target


def etscope(*arguments):
    words = list(map(str, arguments))
    print(f"\n$ etscope {shlex.join(words)}", flush=True)
    subprocess.run([sys.executable, "-m", "etscope", *words], check=True)


def main(folder):
    four_bits = export(folder, "4bit", FOUR_BITS)
    in_float = export(folder, "float", [])  # Only its record is used, for the weights before rounding.
    tokens = transformers.AutoTokenizer.from_pretrained(CHECKPOINT).encode(PROMPT)
    generate = ["run", four_bits, "--prompt", ",".join(map(str, tokens))]

    # It prints the time to first token, tokens per second, growth with position, and where each phase's time goes.
    etscope(*generate, "--steps", STEPS, "--runs", 3, "--warmup", 1, "-o", folder / "timed")
    etscope("memory", folder / "timed", "--by", "kind")

    checked = folder / "checked"
    etscope(*generate, "--steps", STEPS_CHECKED, "--runs", 1, "--warmup", 0, "--tensors", "all", "-o", checked)
    etscope("numerics", checked, "--top", 5)
    etscope("numerics", checked, "--quantization", "--float-etrecord", in_float / "etrecord.bin", "--top", 10)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
