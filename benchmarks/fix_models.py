"""Models at full depth for `fix_gain`. Each function returns a module and its inputs, or an ExportedProgram."""

import torch
import transformers
from torch import nn
from torch.export import Dim

from tests import oracle


class Wrapped(nn.Module):
    """It takes tensors by position, and returns the model's first output."""

    def __init__(self, model, *names, **settings):
        super().__init__()
        self.model, self.names, self.settings = model.eval(), names, settings

    def forward(self, *tensors):
        return self.model(**dict(zip(self.names, tensors, strict=True)), **self.settings)[0]


def text(length=128):
    """A quarter of it is padding."""
    return torch.randint(1000, 20000, (1, length)), (torch.arange(length) < 3 * length // 4).long()[None]


def encoder(name, kind=transformers.AutoModel):
    return Wrapped(kind.from_pretrained(name), "input_ids", "attention_mask")


def on_an_image(model, side=224):
    return Wrapped(model, "pixel_values"), (torch.randn(1, 3, side, side),)


def untrained(model):
    """Norms that start as the identity would hide a wrong rewrite, and tiny convolutions all that follows them."""
    for part in model.modules():
        if isinstance(part, nn.LayerNorm | nn.GroupNorm):
            nn.init.normal_(part.weight, 1, 0.1)
            nn.init.normal_(part.bias, 0, 0.1)
        elif isinstance(part, nn.Conv2d):
            nn.init.kaiming_uniform_(part.weight, nonlinearity="linear")
    return model.eval()


class UNet(nn.Module):
    def __init__(self, widths=(32, 64, 64)):
        super().__init__()
        self.entry, self.exit = nn.Conv2d(3, widths[0], 3, padding=1), nn.Conv2d(widths[0], 3, 3, padding=1)
        self.down = nn.ModuleList(map(self.stage, (widths[0], *widths), widths))
        self.up = nn.ModuleList(self.stage(widths[level] + widths[level + 1], widths[level]) for level in (1, 0))
        self.pool, self.grow = nn.AvgPool2d(3, 2, 1), nn.Upsample(scale_factor=2.0)

    @staticmethod
    def stage(before, after):
        halves = (
            [nn.GroupNorm(8, width), nn.SiLU(), nn.Conv2d(width, after, 3, padding=1)] for width in (before, after)
        )
        return nn.Sequential(*(layer for half in halves for layer in half))

    def forward(self, x):
        levels = [self.down[0](self.entry(x))]
        for stage in self.down[1:]:
            levels.append(stage(self.pool(levels[-1])))
        x = levels.pop()
        for stage in self.up:
            x = stage(torch.cat([self.grow(x), levels.pop()], 1))
        return self.exit(x)


def minilm():
    return encoder("sentence-transformers/all-MiniLM-L6-v2"), text()


def distilgpt2():
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    return Wrapped(model, "input_ids", use_cache=False, logits_to_keep=1), text(64)[:1]


def dinov2():
    return on_an_image(transformers.AutoModel.from_pretrained("facebook/dinov2-small"))


def whisper_encoder():
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return Wrapped(model, "input_features"), (torch.randn(1, 80, 3000),)


def t5_encoder():
    return encoder("google-t5/t5-small", transformers.T5EncoderModel), text()


def wav2vec2():
    model = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return Wrapped(model, "input_values"), (torch.randn(1, 32000),)


def swin():
    return on_an_image(untrained(transformers.SwinModel(transformers.SwinConfig())))


def unet():
    return untrained(UNet()), (torch.randn(1, 3, 96, 96),)


def distilbert_dynamic():
    length = {1: Dim("length", min=2, max=256)}
    return torch.export.export(
        encoder("distilbert/distilbert-base-uncased"), text(), dynamic_shapes=((length, length),)
    )


def mpnet():
    return encoder("sentence-transformers/all-mpnet-base-v2"), text()


def roberta_int8():
    from unittest.mock import patch

    from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer

    # As it is, the quantizer turns integer scalars into floats.
    with patch.object(XNNPACKQuantizer, "transform_for_annotation", lambda _, graph: graph):
        return oracle.quantize(encoder("FacebookAI/roberta-base"), text(), dynamic=True), text()


def vit():
    return on_an_image(transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224"))


def mobilevit():
    return on_an_image(untrained(transformers.MobileViTModel(transformers.MobileViTConfig())), 256)


def smollm2_with_cache():
    """It reads 32 tokens into a cache of 256."""
    from transformers.integrations.executorch import convert_and_export_with_cache

    cache = {"batch_size": 1, "max_cache_len": 256}
    generation = transformers.GenerationConfig(use_cache=True, cache_implementation="static", cache_config=cache)
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, generation_config=generation)
    return convert_and_export_with_cache(model.eval(), text(32)[0], torch.arange(32))


def resnet():
    return on_an_image(transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50"))


DESIGNED_ON = [minilm, distilgpt2, dinov2, whisper_encoder, t5_encoder, wav2vec2, swin, unet]
# These were named before any of them was lowered.
HELD_OUT = [distilbert_dynamic, mpnet, roberta_int8, vit, mobilevit, smollm2_with_cache]
