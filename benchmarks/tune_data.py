"""Three pretrained models, each with as many inputs as are asked for. Another seed gives other inputs."""

import random
from pydoc_data.topics import topics

import torch
import transformers

from benchmarks import workloads

_SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_TOKENS = 32
# A model wrote these, to be joined into short reviews.
_SUBJECTS = "The plot|The acting|Its ending|The score|This sequel|The dialogue|Her performance|The camera work".split(
    "|"
)
_OPINIONS = (
    "is a delight|drags on forever|never quite works|stays with you for days|feels cheap and rushed|is better than I "
    "feared|has real warmth|makes no sense at all|is fine, I suppose|deserves every award|left me cold|tries too hard"
).split("|")
_PHOTOS = "astronaut chelsea coffee rocket immunohistochemistry hubble_deep_field".split()


class Classifier(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask):
        return self.model(ids, attention_mask=mask).logits


def model(name):
    if name == "distilbert":
        return Classifier(transformers.AutoModelForSequenceClassification.from_pretrained(_SST2)).eval()
    return workloads.load(name)[0]


def inputs(name, count, seed):
    make = {"distilbert": _reviews, "gpt2": _prose, "resnet": _crops}[name]
    return list(make(count, random.Random(seed)))


def _reviews(count, chance):
    tokenizer = transformers.AutoTokenizer.from_pretrained(_SST2)
    for _ in range(count):
        first, second = (f"{chance.choice(_SUBJECTS)} {chance.choice(_OPINIONS)}" for _ in range(2))
        text = first + chance.choice([". ", ", but ", ", and ", ", though "]) + second + "."
        encoded = tokenizer(text, padding="max_length", max_length=_TOKENS, truncation=True, return_tensors="pt")
        yield encoded["input_ids"], encoded["attention_mask"]


def _prose(count, chance):
    """From Python's own manual."""
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    words = [word for word in " ".join(topics.values()).split() if word.rstrip(".,").isalpha()]
    for start in chance.sample(range(len(words) - 16), count):
        yield (tokenizer(" ".join(words[start : start + 16]), return_tensors="pt")["input_ids"][:, :16].clone(),)


def _crops(count, chance):
    """Of the photographs that come with scikit-image."""
    import skimage.data

    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    photos = [(torch.tensor(getattr(skimage.data, name)()) / 255 - mean) / deviation for name in _PHOTOS]
    for _ in range(count):
        photo = chance.choice(photos)
        side = chance.randint(224, min(photo.shape[:2]))
        top, left = (chance.randint(0, size - side) for size in photo.shape[:2])
        crop = photo[top : top + side, left : left + side].permute(2, 0, 1)[None]
        yield (torch.nn.functional.interpolate(crop, 224, mode="bilinear", antialias=True).contiguous(),)
