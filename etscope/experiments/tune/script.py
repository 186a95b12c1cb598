"""What goes beside the chosen program: `export.py`, the inputs that it calibrates on, and the plot."""

import inspect
import io
import os
from pathlib import Path

import torch

from etscope.capture.writing import CaptureWriter
from etscope.experiments.tune import recipe
from etscope.experiments.tune.plans import Plan
from etscope.experiments.tune.samples import Call
from etscope.files.atomic import Content
from etscope.files.destination import Destination

SCRIPT = "export.py"
CALIBRATION = "calibration.pt"
PLOT = "tradeoff.png"

_HEAD = '''"""Rebuild the tuned program: python export.py [MODULE.py:FACTORY] [-o FOLDER]"""

import argparse
import copy
import importlib
import sys
from pathlib import Path
'''
_MAIN = """

if __name__ == "__main__":
    here = Path(__file__).parent
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("factory", {default}help="a function that returns (model, inputs)")
    parser.add_argument("-o", dest="output", type=Path, default=here)
    arguments = parser.parse_args()
    module, _, function = arguments.factory.rpartition(":")
    is_file = module.endswith(".py")
    sys.path.insert(0, str(Path(module).parent if is_file else Path.cwd()))
    model, _ = getattr(importlib.import_module(Path(module).stem if is_file else module), function)()
    inputs = torch.load(here / "{calibration}")
    with torch.no_grad():
        model = quantized(model, inputs, PLAN, fold=FOLD)
        program = lowered(model, inputs[0], PLAN, fold=FOLD, channels_last=CHANNELS_LAST)
    arguments.output.mkdir(parents=True, exist_ok=True)
    save(program, arguments.output)
"""


def destinations(writer: CaptureWriter) -> dict[str, Destination]:
    return {name: writer.beside(name, "a result of tune") for name in (SCRIPT, CALIBRATION, PLOT)}


def contents(folder: Path, plan: Plan, factory: str | None, calibration: list[Call], plot: bytes) -> dict[str, Content]:
    inputs = io.BytesIO()
    torch.save(calibration, inputs)
    return {SCRIPT: _script(plan, _default_factory(factory, folder)), CALIBRATION: [inputs.getbuffer()], PLOT: plot}


def _script(plan: Plan, default: str) -> str:
    imports, separator, code = inspect.getsource(recipe).partition("import copy\n")[2].partition("\naten = ")
    layers = "".join(f"    {name!r}: {precision!r},\n" for name, precision in plan.by_layer.items())
    settings = (
        f"\n# Any other layer stays in float.\nPLAN = {{\n{layers}}}\n"
        f"FOLD = {plan.fold}  # Compute at export what is the same in every run.\n"
        f"CHANNELS_LAST = {plan.channels_last}  # The application passes images as NHWC.\n"
    )
    return _HEAD + imports + settings + separator + code + _MAIN.format(default=default, calibration=CALIBRATION)


def _default_factory(factory: str | None, folder: Path) -> str:
    if factory is None:
        return ""
    module, _, function = factory.rpartition(":")
    if not module.endswith(".py"):
        return f'nargs="?", default={factory!r}, '
    relative = f"{os.path.relpath(os.path.realpath(module), folder.resolve())}:{function}"
    return f'nargs="?", default=str(here / {relative!r}), '
