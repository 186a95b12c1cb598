"""Lower a model with ExecuTorch, by the user's recipe or by the default one."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from etscope.capture.finding import CaptureFiles
from etscope.capture.opening import ReadSettings, read_capture
from etscope.errors import ExportError, UsageError
from etscope.extensions.extensions import NO_EXTENSIONS
from etscope.inspector.attribution.failures import layers_of
from etscope.inspector.attribution.model import method_models
from etscope.lowering import remedies
from etscope.lowering.export import Export, LoweringOutcome
from etscope.lowering.failures import ExportFailure
from etscope.lowering.recipes import DefaultRecipe, Recipe
from etscope.ops.names import OpName
from etscope.program.model import KernelCall
from etscope.program.reader import read_program
from etscope.support.caller import hint, option
from etscope.support.notes import Note, NoteCode
from etscope.support.wording import listed
from etscope.targets.executorch.imports import import_executorch, quietly
from etscope.workflows.export_notes import initial_value_notes
from etscope.workflows.lowered_files import files_in

_FUSED = (
    "The quantized embeddings were lowered with ExecutorchBackendConfig(do_quant_fusion_and_const_prop=True). "
    "Your own export needs that too."
)


class LoweringError(ExportError):
    """A failed lowering, with what a diagnosis needs."""

    failure: ExportFailure
    export: Export | None

    @classmethod
    def of(cls, failure: ExportFailure, export: Export | None) -> "LoweringError":
        remedy = "ExecuTorch lowers through temporary files: free some space, or set TMPDIR."
        error = cls("executorch", f"lowering failed: {failure.reason}", remedy if failure.is_os_error else "")
        error.failure, error.export = failure, export
        return error


def lower_with_executorch(
    folder: Path, export: Export, backends: Sequence[Any], recipe: Recipe | None
) -> tuple[Export, list[str]]:
    """Write the program and its record. Return the export with the recipe that made them, and notes."""
    if unknown := [backend for backend in backends if backend != "xnnpack"]:
        remedy = "Use xnnpack or none there" + hint(", or give a {recipe}.", ".")
        name = getattr(unknown[0], "name", unknown[0])
        raise UsageError(option("backends"), f"ExecuTorch's runtime has no backend {name}", remedy)
    import_executorch("exir")
    if recipe:
        export = export.with_recipe(recipe)
        return export, _notes_or_error(export, _lower(export, folder))

    default = DefaultRecipe(to_xnnpack=bool(backends))
    export = export.with_recipe(default)
    lowering, notes = _lower(export, folder), []
    if lowering.failure and remedies.is_from_ir_check(lowering.failure.reason):
        default = DefaultRecipe(to_xnnpack=bool(backends), checks_ir=False)
        unchecked = _lower(export.with_recipe(default), folder)
        if not unchecked.failure:
            notes.append(_ir_note(lowering.failure.reason, files_in(folder)))
            export, lowering = export.with_recipe(default), unchecked
    notes += _notes_or_error(export, lowering) + initial_value_notes(default.nonzero_buffers)
    return export, notes + [_FUSED] * default.fuses_embeddings + _quantized_kernel_notes(files_in(folder))


def _lower(export: Export, folder: Path) -> LoweringOutcome:
    with quietly():
        return export.lower(folder)


def _notes_or_error(export: Export, lowering: LoweringOutcome) -> list[str]:
    if lowering.failure:
        raise LoweringError.of(lowering.failure, export)
    return list(lowering.notes)


def _ir_note(reason: str, files: CaptureFiles) -> str:
    layers = _layers_with(files, lambda operator: bool(re.search(rf"\b{re.escape(operator.name)}\b", reason)))
    refusal = f"A default export refuses this model{f' for {layers}' if layers else ''}: {reason}."
    remedy = f"It was lowered with {remedies.IR_CHECK_OFF.code}. Your own export needs that too."
    return Note(f"{refusal} {remedy}", NoteCode.IR_CHECK_OFF)


def _quantized_kernel_notes(files: CaptureFiles) -> list[str]:
    layers = _layers_with(files, lambda operator: operator.namespace == "quantized_decomposed")
    note = (
        f"Quantized ops run outside any delegate, in {layers}. Your own export needs "
        f"`{remedies.QUANTIZED_KERNELS.code}` for that, and the application must link those kernels."
    )
    return [note] if layers else []


def _layers_with(files: CaptureFiles, is_wanted: Callable[[OpName], bool]) -> str:
    """Name the layers that call a wanted kernel. The text is empty if the program calls none."""
    assert files.program is not None
    calls = [
        (method.name, number)
        for method in read_program(files.program).methods.values()
        for number, call in enumerate(method.instructions)
        if isinstance(call, KernelCall) and is_wanted(call.operator)
    ]
    if not calls:
        return ""
    models = method_models(read_capture(files, ReadSettings()), NO_EXTENSIONS)
    layers = (layer.in_words() for method, number in calls for layer in layers_of(models[method], number))
    return listed(filter(None, layers)) or "the model"
