"""`lower`: the whole way from a module to a program and its record."""

import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from etscope.errors import ExportError, UsageError
from etscope.etrecord import record as members
from etscope.export.delegates import Lowering
from etscope.export.emitter import emit_method
from etscope.export.partitioning import ConfiguredBackend, schedule
from etscope.export.recording import Recording
from etscope.export.tracing import Example, export_module, quantization_operators, trace
from etscope.extensions import registry
from etscope.extensions.backend_rules import OptionValues, check_options
from etscope.files.atomic import PathLike
from etscope.files.destination import Destination, require_folder, write_together
from etscope.program.model import Program
from etscope.program.writer import encode_program
from etscope.runtime.torch_internals import pytree
from etscope.support.caller import hint, option

_PROGRAM_FILE = "model.pte"
_RECORD_FILE = "model.etrecord"

# Torch's exporter, and ExecuTorch's lowering, keep their state in globals.
_exporter = threading.RLock()
_log = logging.getLogger(__name__)


@contextmanager
def one_thread_at_a_time() -> Iterator[None]:
    with _exporter:
        yield


class Lowered:
    """A program and its record, as `lower` returns them.

    Until it is saved, it shares the model's weights: do not change them in between.

    Attributes:
        notes: A line for each node that the record holds only in part, and that numerics therefore cannot run.
    """

    def __init__(self, program: Program, recording: Recording, notes: list[str]) -> None:
        self._program = program
        self._recording = recording
        self.notes = notes

    @property
    def buffer(self) -> bytes:
        """The program's bytes."""
        return b"".join(encode_program(self._program))

    def save(self, folder: PathLike, *, force: bool = False) -> Path:
        """Write `model.pte` and `model.etrecord`, and return the folder.

        Args:
            folder: Where they go. It is made if need be, and an earlier pair is replaced once both are whole.
            force: Also replace a file that etscope did not write, or that has changed since.
        """
        require_folder(folder, "an export")
        program = Destination(Path(folder, _PROGRAM_FILE), "a program", force=force)
        record = Destination(Path(folder, _RECORD_FILE), "a record", force=force)
        write_together({program: encode_program(self._program), record: self._recording.write})
        return Path(folder)


@one_thread_at_a_time()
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
    """Export a model to a program and its record, with torch alone.

    For a dict of methods, `inputs`, `kwargs`, `dynamic_shapes` and `reference_outputs` are dicts by method name too.

    Args:
        model: An nn.Module, an ExportedProgram, or a dict of them by method name.
        inputs: A module's example inputs: a tuple, one tensor, or a dict of keyword inputs.
        kwargs: Its example keyword inputs.
        dynamic_shapes: As for `torch.export.export`. Every dynamic size needs an upper bound.
        backends: The delegates to give nodes to, as names or Lowering classes. Earlier ones choose first.
        backend_options: Their options, as {backend name: {option: value}}.
        store_weights: Whether the record holds the weights, which numerics needs.
        representative_inputs: Inputs for the record to hold.
        reference_outputs: Outputs for the record to hold, as those that the program should give.
        extra_graphs: Further graphs for the record to hold as they are, each under a Python identifier.

    Raises:
        ExportError: The model fails, or has something that a program cannot hold.
        UsageError: An argument is wrong.
    """
    if isinstance(model, Lowered):
        cause = "this model is already lowered, and a region cannot be delegated twice"
        raise ExportError("lower", cause, "Lower the original module, with all its backends at once.")
    configured = _configure(backends, backend_options or {})
    program = Program(name=_PROGRAM_FILE, methods={})
    recording = Recording(store_weights=store_weights)
    for name, exported in export_methods(model, inputs, kwargs, dynamic_shapes).items():
        traced = trace(name, exported)
        work = schedule(name, traced.graph, traced.tensors, configured)
        method, maps = emit_method(name, traced.graph, traced.tensors, work)
        _log.debug("lowered %s: %d nodes to %d instructions", name, len(traced.graph.nodes), len(method.instructions))
        program.methods[name] = method
        recording.maps[name] = maps
        recording.add_graph(f"{members.EDGE_GRAPH}/{name}", traced, edge=True)
        if kept := quantization_operators(exported):
            recording.add_graph(f"{members.QUANTIZED_GRAPH}/{name}", trace(name, exported, kept=kept), edge=True)
    _record_extra_graphs(recording, extra_graphs or {})
    if representative_inputs is not None:
        recording.saved[members.REPRESENTATIVE_INPUTS] = pytree.tree_leaves(representative_inputs)
    if reference_outputs is not None:
        cases = {name: [pytree.tree_leaves(outputs)] for name, outputs in by_method(model, reference_outputs).items()}
        recording.saved[members.REFERENCE_OUTPUTS] = cases
    return Lowered(program, recording, recording.notes())


def export_methods(
    model: Any, inputs: Any, kwargs: Any, dynamic_shapes: Any, *, keep_layouts: bool = False
) -> dict[str, ExportedProgram]:
    """Run torch.export on each method. The arguments are as for `lower`.

    With `keep_layouts`, an input such as a channels-last one is traced as it is. `lower` makes only contiguous tensors.
    """
    models = by_method(model, model)
    inputs, kwargs, dynamic_shapes = (by_method(model, argument) for argument in (inputs, kwargs, dynamic_shapes))
    if not models:
        raise _not_by_method()
    exported = {}
    for name, module in models.items():
        args, keywords = _example_for(name, module, inputs.get(name), kwargs.get(name))
        dynamic = dynamic_shapes.get(name)
        exported[name] = export_module(name, module, args, keywords, dynamic, keep_layouts=keep_layouts)
    return exported


def by_method(model: Any, argument: Any) -> Mapping[str, Any]:
    """Return an argument of `lower` by method name, whether `model` is a dict of methods or a lone `forward`."""
    if not isinstance(model, Mapping):
        return {"forward": argument}
    if argument is not None and not isinstance(argument, Mapping):
        raise _not_by_method()
    return argument or {}


def _not_by_method() -> UsageError:
    cause = "a dict of methods needs at least one, and its inputs as a dict too"
    return UsageError("lower", cause, "Give both by method name.")


def find_lowering(backend: str | type[Lowering]) -> type[Lowering]:
    lowering = registry.find("lowering", backend) if isinstance(backend, str) else backend
    if lowering is None:
        choices = ", ".join(registry.names("lowering"))
        xnnpack = hint(" Lowering to XNNPACK is ExecuTorch's job: use {runtime=executorch}.")
        cause = f"there is no backend {backend} to lower to"
        raise UsageError(option("backends"), cause, f"Choose from {choices}.{xnnpack}")
    return lowering


def _example_for(name: str, module: Any, inputs: Any, kwargs: Any) -> Example:
    if inputs is None and not kwargs and isinstance(module, torch.nn.Module):
        raise UsageError(name, "there are no example inputs", "Pass a tuple of them.")
    keywords = dict(kwargs or {})
    if inputs is None:
        return (), keywords
    if isinstance(inputs, Mapping):  # As a tokenizer returns them.
        return (), {**inputs, **keywords}
    if isinstance(inputs, list | tuple):
        return tuple(inputs), keywords
    return (inputs,), keywords


def _record_extra_graphs(recording: Recording, graphs: Mapping[str, ExportedProgram]) -> None:
    for name, exported in graphs.items():
        if not name.isidentifier() or members.ATEN_GRAPH in name:
            remedy = f"Use an identifier without `{members.ATEN_GRAPH}` in it."
            raise UsageError("extra_graphs", f"{name!r} cannot name a graph", remedy)
        recording.add_graph(f"{name}/forward", trace(name, exported, decompose=False), edge=False)


def _configure(backends: Sequence[str | type[Lowering]], options: OptionValues) -> list[ConfiguredBackend]:
    listed = [backends] if isinstance(backends, str) else backends
    lowerings = [find_lowering(backend) for backend in listed]
    names = [lowering.name for lowering in lowerings]
    if len(set(names)) < len(names):
        cause = "a backend is listed twice, and a region cannot be delegated twice"
        raise ExportError(option("backends"), cause, "List each once.")
    if unused := options.keys() - set(names):
        remedy = f"The backends are: {', '.join(names) or 'none'}."
        raise UsageError(option("backend_options"), f"{min(unused)} is not among the backends", remedy)
    return [
        ConfiguredBackend(lowering(), check_options(lowering.name, lowering.options, options.get(lowering.name, {})))
        for lowering in lowerings
    ]
