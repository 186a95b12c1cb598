"""`lower`: the whole way from a module to a program and its record."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from etscope.errors import ExportError, UsageError
from etscope.etrecord import record as members
from etscope.etrecord.graph import UNRECORDED_KEY
from etscope.export.delegates import Lowering
from etscope.export.emitter import Emitter
from etscope.export.partitioning import Configured, schedule
from etscope.export.recording import Recording
from etscope.export.tracing import export_module, trace
from etscope.extensions import registry
from etscope.extensions.backend_rules import OptionValues, check_options
from etscope.files import atomic
from etscope.files.atomic import PathLike
from etscope.program.model import Program
from etscope.program.writer import encode_program


class Lowered:
    """A program and its record. Until it is saved, it shares the model's weights: do not change them in between."""

    def __init__(self, program: Program, recording: Recording, notes: list[str]) -> None:
        self._program, self._recording, self.notes = program, recording, notes

    @property
    def buffer(self) -> bytes:
        """The program's bytes."""
        return b"".join(encode_program(self._program))

    def save(self, folder: PathLike) -> Path:
        """Write `model.pte` and `model.etrecord`."""
        with atomic.filling(folder) as staging:
            atomic.write(staging / "model.pte", encode_program(self._program))
            with atomic.replacing(staging / "model.etrecord") as file:
                self._recording.write(file)
        return Path(folder)


def lower(
    model: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    backends: Sequence[str | type[Lowering]] = (),
    backend_options: OptionValues | None = None,
    store_weights: bool = True,
    representative_inputs: Any = None,
    reference_outputs: Any = None,
    extra_graphs: Mapping[str, ExportedProgram] | None = None,
) -> Lowered:
    """Export a module, an ExportedProgram, or a dict of them by method name.

    For a dict, `inputs`, `kwargs`, `dynamic_shapes` and `reference_outputs` are dicts by method name too. Earlier
    `backends` choose their nodes first. The last four arguments say what else the record holds.
    """
    if isinstance(model, Lowered):
        raise ExportError(
            "lower",
            "this model is already lowered, and a region cannot be delegated twice",
            "Lower the original module, with all its backends at once.",
        )
    configured = _configure(backends, backend_options or {})
    program, recording = Program("model.pte", {}), Recording(store_weights=store_weights)
    for name, exported in export_methods(model, inputs, kwargs, dynamic_shapes).items():
        traced = trace(name, exported)
        emitter = Emitter(name, traced.graph, traced.tensors, schedule(name, traced.graph, traced.tensors, configured))
        program.methods[name], recording.maps[name] = emitter.method, emitter.maps
        recording.add_graph(f"{members.EDGE_GRAPH}/{name}", traced, edge=True)
    for name, exported in (extra_graphs or {}).items():
        if not name.isidentifier() or members.ATEN_GRAPH in name:
            raise UsageError(
                "extra_graphs",
                f"{name!r} cannot name a graph",
                f"Use an identifier without `{members.ATEN_GRAPH}` in it.",
            )
        recording.add_graph(f"{name}/forward", trace(name, exported, decompose=False), edge=False)
    if representative_inputs is not None:
        recording.saved[members.REPRESENTATIVE_INPUTS] = pytree.tree_leaves(representative_inputs)
    if reference_outputs is not None:
        by_method = reference_outputs if isinstance(model, Mapping) else {"forward": reference_outputs}
        recording.saved[members.REFERENCE_OUTPUTS] = {
            name: [pytree.tree_leaves(outputs)] for name, outputs in by_method.items()
        }
    notes = [
        f"{node.name} in {name} is recorded only in part ({node.metadata[UNRECORDED_KEY]}), so numerics cannot run it."
        for name, (traced, _) in recording.graphs.items()
        for _, node in traced.graph.walk()
        if UNRECORDED_KEY in node.metadata
    ]
    return Lowered(program, recording, notes)


def export_methods(model: Any, inputs: Any, kwargs: Any, dynamic_shapes: Any) -> dict[str, ExportedProgram]:
    if not isinstance(model, Mapping):
        model, inputs, kwargs, dynamic_shapes = ({"forward": each} for each in (model, inputs, kwargs, dynamic_shapes))
    if not model or not all(each is None or isinstance(each, Mapping) for each in (inputs, kwargs, dynamic_shapes)):
        raise UsageError(
            "lower", "a dict of methods needs at least one, and its inputs as a dict too", "Give both by method name."
        )
    exported = {}
    for name, module in model.items():
        given, keywords = (inputs or {}).get(name), dict((kwargs or {}).get(name) or {})
        if isinstance(given, Mapping):  # As a tokenizer returns them.
            keywords = {**given, **keywords}
            given = ()
        if given is None and not keywords and isinstance(module, torch.nn.Module):
            raise UsageError(name, "there are no example inputs", "Pass a tuple of them.")
        args = () if given is None else tuple(given) if isinstance(given, list | tuple) else (given,)
        exported[name] = export_module(name, module, args, keywords, (dynamic_shapes or {}).get(name))
    return exported


def find_lowering(backend: str | type[Lowering]) -> type[Lowering]:
    found = registry.find("lowering", backend) if isinstance(backend, str) else backend
    if found is None:
        remedy = (
            f"Choose from {', '.join(registry.names('lowering'))}. Lowering to XNNPACK is ExecuTorch's job: "
            "use runtime executorch."
        )
        raise UsageError("backends", f"there is no backend {backend} to lower to", remedy)
    return found


def _configure(backends: Sequence[str | type[Lowering]], options: OptionValues) -> list[Configured]:
    found = [find_lowering(backend) for backend in ([backends] if isinstance(backends, str) else backends)]
    names = [backend.name for backend in found]
    if len(set(names)) < len(names):
        raise ExportError(
            "backends", "a backend is listed twice, and a region cannot be delegated twice", "List each once."
        )
    if unused := options.keys() - set(names):
        raise UsageError(
            "backend_options",
            f"{min(unused)} is not among the backends",
            f"The backends are: {', '.join(names) or 'none'}.",
        )
    return [
        (backend(), check_options(backend.name, backend.options, options.get(backend.name, {}))) for backend in found
    ]
