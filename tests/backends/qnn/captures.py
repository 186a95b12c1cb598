"""Real captures from QNN 2.47's HTP emulator. Their records are kept without the ATen graph and repeated weights."""

import json

from tests.stored import DATA

NAMES = ("qnn-block", "qnn-cnn", "qnndump-mlp", "qnnfp16-mlp")


def folder(name):
    return DATA / "devices" / name


def truth(name):
    return json.loads((folder(name) / "truth.json").read_text())
