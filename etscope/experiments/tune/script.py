"""What goes beside the chosen program: `export.py`, what it needs, and the plot."""

import inspect
import io
import os
import zipfile
from pathlib import Path

import torch

from etscope import lowering
from etscope.capture.writing import CaptureWriter
from etscope.experiments.tune import recipe
from etscope.experiments.tune.measuring import MeasuredPlan
from etscope.experiments.tune.subject import TunableModel
from etscope.files.atomic import Content
from etscope.files.destination import Destination
from etscope.lowering.recipes import Recipe
from etscope.runtime.signature import flatten

SCRIPT = "export.py"
CALIBRATION = "calibration.pt"
LOWERING = "lowering.pyz"
PLOT = "tradeoff.png"

_HEAD = '''"""Rebuild the tuned program: python export.py [MODULE.py:FACTORY] [--recipe FILE.py:FUNCTION] [-o FOLDER]"""

import argparse
import importlib
import sys
from pathlib import Path
'''
_MAIN = """

def function_named(reference: str) -> Any:
    module, _, function = reference.rpartition(":")
    is_file = module.endswith(".py")
    sys.path.insert(0, str(Path(module).parent if is_file else Path.cwd()))
    return getattr(importlib.import_module(Path(module).stem if is_file else module), function)


if __name__ == "__main__":
    here = Path(__file__).parent
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("factory", {factory}help="a function that returns the model")
    parser.add_argument("--recipe", {recipe}help="a function that lowers it")
    parser.add_argument("-o", dest="output", type=Path, default=here)
    arguments = parser.parse_args()

    sys.path.insert(0, str(here / "{lowering}"))  # The rewrites that the plan was made with, and the default recipe.
    from etscope_lowering import recording, rewrites
    from etscope_lowering.recipes import DefaultRecipe
    from executorch.exir import EdgeProgramManager

    model = function_named(arguments.factory)()
    model = model[0] if isinstance(model, (tuple, list)) else model
    model = model[METHOD] if isinstance(model, dict) else model
    inputs = torch.load(here / "{calibration}")
    example = tuple(torch.zeros(shape, dtype=x.dtype) for shape, x in zip(SHAPES, inputs[0]))
    with torch.no_grad(), recording.recording(EdgeProgramManager):
        if isinstance(model, torch.nn.Module):
            model = exported_with(model if isinstance(model, torch.fx.GraphModule) else model.eval(), example, BOUNDS)
        module = quantized(rewrites.prepared(model)[0], inputs, PLAN)
        lower = function_named(arguments.recipe) if arguments.recipe else DefaultRecipe(checks_ir=CHECKS_IR)
        program = lower({{METHOD: exported_with(module, example, BOUNDS, channels_last=CHANNELS_LAST)}})
        program = program.to_executorch() if hasattr(program, "to_executorch") else program
    arguments.output.mkdir(parents=True, exist_ok=True)
    recording.save(program, arguments.output)
"""


def destinations(writer: CaptureWriter) -> dict[str, Destination]:
    return {name: writer.beside(name, "a result of tune") for name in (SCRIPT, CALIBRATION, LOWERING, PLOT)}


def contents(
    folder: Path,
    subject: TunableModel,
    chosen: MeasuredPlan,
    factory: str | None,
    own_recipe: Recipe | str | None,
    plot: bytes,
) -> dict[str, Content]:
    inputs = io.BytesIO()
    torch.save([subject.samples.calls[number] for number in subject.samples.calibration], inputs)
    recipe_setting = "required=True, " if own_recipe else ""
    main = _MAIN.format(
        factory=f'nargs="?", {_default(factory, folder)}' if factory else "",
        recipe=_default(own_recipe, folder) if isinstance(own_recipe, str) else recipe_setting,
        lowering=LOWERING,
        calibration=CALIBRATION,
    )
    return {
        SCRIPT: _script(subject, chosen) + main,
        CALIBRATION: [inputs.getbuffer()],
        LOWERING: _lowering(),
        PLOT: plot,
    }


def _script(subject: TunableModel, chosen: MeasuredPlan) -> str:
    imports, separator, code = inspect.getsource(recipe).partition('"""\n\n')[2].partition("\naten = ")
    layers = "".join(f"    {name!r}: {precision!r},\n" for name, precision in chosen.plan.by_layer.items())
    settings = (
        f"\n# Any other layer stays in float.\nPLAN = {{\n{layers}}}\n"
        f"METHOD = {subject.method!r}\n"
        f"SHAPES = {[tuple(value.shape) for value in flatten(subject.original.example_inputs)]}  # Of the example.\n"
        f"BOUNDS = {list(subject.bounds)}  # For each input, the range of each dynamic dimension.\n"
        f"CHANNELS_LAST = {chosen.plan.channels_last}  # The application passes images as NHWC.\n"
        f"CHECKS_IR = {chosen.checks_ir}\n"
    )
    return _HEAD + imports + settings + separator + code


def _lowering() -> bytes:
    """Zip the `lowering` package for the script to import. It needs only torch and ExecuTorch."""
    root, file = Path(lowering.__file__).parent, io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for path in sorted(root.rglob("*.py")):
            member = zipfile.ZipInfo(f"etscope_lowering/{path.relative_to(root).as_posix()}")
            archive.writestr(member, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return file.getvalue()


def _default(reference: str, folder: Path) -> str:
    module, _, function = reference.rpartition(":")
    if not module.endswith(".py"):
        return f"default={reference!r}, "
    relative = f"{os.path.relpath(os.path.realpath(module), folder.resolve())}:{function}"
    return f"default=str(here / {relative!r}), "
