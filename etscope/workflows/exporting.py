"""Lower a model for a runtime, with that runtime's own exporter."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etscope.capture import names
from etscope.capture.finding import CaptureFiles
from etscope.errors import UsageError
from etscope.export.delegates import Lowering
from etscope.export.lowering import find_lowering, lower
from etscope.extensions.backend_rules import OptionValues
from etscope.extensions.extensions import Extensions
from etscope.lowering.expectations import Expectations
from etscope.lowering.export import Export
from etscope.lowering.programs import Programs
from etscope.lowering.recipes import Recipe
from etscope.ops import kinds
from etscope.ops.names import OpName
from etscope.program.reader import read_program
from etscope.runtime.delegates import Backend
from etscope.support.caller import option
from etscope.workflows.executorch_lowering import lower_with_executorch
from etscope.workflows.export_notes import buffers_that_start_nonzero, initial_value_notes
from etscope.workflows.lowered_files import files_in

_TORCHS_OWN = ("prim", "prims", "profiler", "export")  # Namespaces whose operators lowering takes out.


@dataclass(frozen=True, kw_only=True)
class ExportPlan:
    """What to lower to, and what it then takes to run the result."""

    runtime: str
    backends: Sequence[Any]  # Lowering classes for the reference runtime, and names for ExecuTorch's.
    lowering_options: OptionValues
    running_options: OptionValues
    extensions: Extensions
    recipe: Recipe | None = None

    @property
    def uses_executorch(self) -> bool:
        """Whether ExecuTorch lowers it. Only that exporter takes an input's dimension order into the program."""
        return self.runtime == "executorch" or self.recipe is not None

    @property
    def backend_names(self) -> list[str]:
        return [getattr(backend, "name", backend) for backend in self.backends]


@dataclass(frozen=True, kw_only=True)
class Exported:
    files: CaptureFiles  # The program, its record and its external weights.
    notes: list[str]
    expectations: Expectations
    export: Export | None = None  # If ExecuTorch lowered it, and can again.


def executorch_has(backends: str | Sequence[Any] | None) -> bool:
    return all(backend == "xnnpack" for backend in _listed(backends or ()))


def has_custom_operators(exported: Mapping[str, Any]) -> bool:
    """Whether any operator is not built in, and so may have a kernel in Python alone."""
    modules = (module for program in exported.values() for module in program.graph_module.modules())
    targets = {node.target for module in modules if hasattr(module, "graph") for node in module.graph.nodes}
    operators = (OpName.parse(target.name()) for target in targets if hasattr(target, "overloadpacket"))
    return any(op not in kinds.BUILT_IN and op.namespace not in _TORCHS_OWN for op in operators)


def _listed(backends: str | Sequence[Any]) -> list[Any]:
    return [backends] if isinstance(backends, str | type) else list(backends)


def plan_export(
    runtime: str,
    backends: str | Sequence[Any] | None,
    options: OptionValues,
    extensions: Extensions,
    recipe: Recipe | None = None,
) -> ExportPlan:
    """`backends` holds names and Lowering classes, and may hold the Backend classes that run their work."""
    if recipe and backends is not None:
        raise UsageError(option("backends"), "a recipe chooses its own backends", "Leave out one of the two.")
    if backends is None:
        backends = ["xnnpack"] if runtime == "executorch" and not recipe else []
    listed = _listed(backends)
    classes = [backend for backend in listed if not isinstance(backend, str)]
    extensions += Extensions(backends=classes)
    wanted = [backend for backend in listed if isinstance(backend, str) or issubclass(backend, Lowering)]
    if runtime == "executorch" or recipe:
        return ExportPlan(
            runtime=runtime,
            backends=wanted,
            lowering_options={},
            running_options=options,
            extensions=extensions,
            recipe=recipe,
        )
    lowerings = [_lowering(backend, extensions) for backend in wanted]
    extensions += Extensions(backends=[_execution_of(lowering, extensions) for lowering in lowerings])
    lowering_options, running_options = _split_options(lowerings, options)
    return ExportPlan(
        runtime=runtime,
        backends=lowerings,
        lowering_options=lowering_options,
        running_options=running_options,
        extensions=extensions,
    )


def export_into(folder: Path, programs: Programs, expectations: Expectations, plan: ExportPlan) -> Exported:
    """`folder` is a scratch folder. Raises LoweringError if ExecuTorch fails."""
    export = None
    if plan.uses_executorch:
        export, notes = lower_with_executorch(folder, Export(programs, expectations), plan.backends, plan.recipe)
    else:
        lowered = lower(programs, backends=plan.backends, backend_options=plan.lowering_options)
        lowered.save(folder)
        notes = lowered.notes + initial_value_notes(buffers_that_start_nonzero(read_program(folder / names.PROGRAM)))
    return Exported(files=files_in(folder), notes=notes, expectations=expectations, export=export)


def _lowering(backend: str | type[Lowering], extensions: Extensions) -> type[Lowering]:
    registered = extensions.find("lowering", backend) if isinstance(backend, str) else None
    return registered or find_lowering(backend)


def _execution_of(lowering: type[Lowering], extensions: Extensions) -> type[Backend]:
    """Return the Backend that was given or installed; failing that, the one that the caller has defined for it."""
    if registered := extensions.find("execution", lowering.id):
        return registered
    defined = [backend for backend in _concrete_subclasses(Backend) if getattr(backend, "id", None) == lowering.id]
    beside = [backend for backend in defined if backend.__module__ == lowering.__module__]
    if not defined:
        cause = f"{lowering.__name__} lowers to {lowering.id}, and no Backend has that id to run the result"
        raise UsageError(option("backends"), cause, "Define one, or install the package that does.")
    return (beside or defined)[-1]  # A notebook's cell that is run again defines its classes again.


def _concrete_subclasses(base: Any) -> Iterator[type[Backend]]:
    for subclass in base.__subclasses__():
        if inspect.isabstract(subclass):
            yield from _concrete_subclasses(subclass)
        else:
            yield subclass


def _split_options(lowerings: Sequence[type[Lowering]], options: OptionValues) -> tuple[OptionValues, OptionValues]:
    """Split the options into those that a lowering declares, and the rest."""
    declared = {lowering.name: lowering.options for lowering in lowerings}
    for_lowering: dict[str, dict[str, Any]] = {}
    for_running: dict[str, dict[str, Any]] = {}
    for name, values in options.items():
        for key, value in values.items():
            half = for_lowering if key in declared.get(name, ()) else for_running
            half.setdefault(name, {})[key] = value
    return for_lowering, for_running
