"""The real models that the benchmarks use, and captures of them, made once and kept in `benchmarks/data`."""

import os
from pathlib import Path

import torch

DATA = Path(os.environ.get("ETSCOPE_BENCHMARK_DATA", Path(__file__).parent / "data"))
DEBUG_BUFFER_BYTES = 32 << 20  # Room for one run's tensors.


class OneOutput(torch.nn.Module):
    def __init__(self, model, field, **options):
        super().__init__()
        self.model = model
        self.field = field
        self.options = options

    def forward(self, x):
        return getattr(self.model(x, **self.options), self.field)


def load(name):
    """(model, inputs): one 224x224 image, or one sequence of 16 tokens."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    tokens = (torch.randint(1000, 20000, (1, 16)),)
    if name == "resnet":
        model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
        return OneOutput(model, "logits").eval(), (torch.randn(1, 3, 224, 224),)
    if name == "minilm":
        model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
        return OneOutput(model, "last_hidden_state").eval(), tokens
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    return OneOutput(model, "logits", use_cache=False).eval(), tokens


def exported(name):
    """The folder of `resnet`, `minilm` or `gpt2`, or `resnet_int8` (static) or `minilm_int8` (dynamic), on XNNPACK."""
    from tests import oracle

    folder = DATA / name
    if not (folder / "inputs.pt").exists():
        model, inputs = load(name.removesuffix("_int8"))
        if name.endswith("_int8"):
            model = oracle.quantize(model, inputs, dynamic=name != "resnet_int8")
        oracle.export(folder, {"forward": (model, inputs)}, xnnpack=True)
        torch.save(inputs, folder / "inputs.pt")
    return folder


def inputs_of(name):
    return torch.load(exported(name) / "inputs.pt")


def captured(name, runs, *, tensors=False):
    """A capture of `exported(name)` from the real runtime."""
    from tests import oracle

    folder = DATA / (f"{name}-{runs}-tensors" if tensors else f"{name}-{runs}")
    debug_bytes = DEBUG_BUFFER_BYTES if tensors else 0
    if not (folder / "trace.etdp").exists():
        link_model(exported(name), folder)
        oracle.run(folder, [("forward", inputs_of(name))] * runs, debug_bytes=debug_bytes)
    return folder


def link_model(source, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for file in ("model.pte", "model.etrecord"):
        (folder / file).unlink(missing_ok=True)
        os.link(source / file, folder / file)
