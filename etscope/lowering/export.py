"""Exported programs with their recipe, which can be lowered again: whole, in parts, or changed.

A command's Export lives in the command's process, so all that its methods take and return can be pickled.
"""

import copy
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils import _pytree as pytree

from . import recording, remedies
from .eager import EagerCall, run_eagerly
from .expectations import Expectations, further_calls
from .failures import ExportFailure, ModuleStack, NodeOrigin, describe, origin_of
from .parts import ProgramPart, working_nodes
from .programs import Programs, cloned, copied, is_quantization
from .recipes import DefaultRecipe, Recipe
from .remedies import Remedy
from .reproducer import Reproducer, Settings, make_reproducer
from .rewrites import RewrittenNode, rewritten
from .sizes import Sizes


@dataclass(frozen=True, kw_only=True)
class GraphCut:
    """Some working nodes of a method, by their places in its graph. With none, it is a trivial program."""

    method: str
    nodes: Sequence[int] = ()
    inputs: Sequence[Any] | None = None  # The model's, to call it on; by default the example.


@dataclass(frozen=True, kw_only=True)
class LoweringOutcome:
    """How one lowering went. Unless it failed, its files are in the folder that was named."""

    failure: ExportFailure | None = None
    notes: Sequence[str] = ()
    calls: Sequence[EagerCall] = ()  # For a cut: what to call it on, and what it should give.
    reproducer: Reproducer | None = None
    changes: Sequence[RewrittenNode] = ()
    # If a quantized program was rewritten: the calls before and after that, with no activation rounded.
    unrounded: Sequence[Sequence[EagerCall]] = ()


@dataclass(frozen=True, kw_only=True)
class ModuleNames:
    """What it takes to turn the paths that torch recorded into the model's own."""

    stacks: Sequence[ModuleStack] = field(default_factory=list)
    modules: Sequence[str] = ()
    weights: Sequence[str] = ()


class Export:
    def __init__(self, programs: Programs, expectations: Expectations, recipe: Recipe | None = None) -> None:
        self._programs = programs
        self._recipe = recipe or DefaultRecipe()
        self._expectations = expectations
        self._examples = {call.method: call.inputs for call in expectations.examples}
        self._sizes = {method: Sizes(programs[method], inputs) for method, inputs in self._examples.items()}

    def with_recipe(self, recipe: Recipe) -> "Export":
        export = copy.copy(self)
        export._recipe = recipe
        return export

    def expectations(self) -> Expectations:
        return self._expectations

    def further_calls(self) -> list[EagerCall]:
        """Return calls that go on from the example. There are none if the model has no state, or refuses them."""
        return further_calls(self._programs, self._expectations)

    def lower(self, folder: Path, remedy: Remedy | None = None) -> LoweringOutcome:
        """Lower the whole program, and save it with its record."""

        def whole(method: str) -> ExportedProgram:
            if remedy in (remedies.CONTIGUOUS_INPUTS, remedies.CLONED_INPUTS) and method in self._examples:
                return self._exported(method, ProgramPart(self._programs[method], self._sizes[method], None), remedy)
            return copied(self._programs[method])

        return _attempt(lambda: self._lower({method: whole(method) for method in self._programs}, folder, remedy))

    def lower_rewritten(self, folder: Path, skip: Sequence[str]) -> LoweringOutcome:
        """Lower with every rewrite that is not in `skip`. If they change nothing, nothing is lowered."""
        changes: list[RewrittenNode] = []

        def lower() -> LoweringOutcome:
            programs, changes[:] = rewritten(self._programs, skip)
            if not changes:
                return LoweringOutcome()
            is_quantized = any(is_quantization(node) for program in programs.values() for node in program.graph.nodes)
            sides = (self._programs, programs) if is_quantized else ()
            unrounded = [run_eagerly(side, side, self._expectations.calls, rounds=False) for side in sides]
            copies = {method: copied(program) for method, program in programs.items()}
            return replace(self._lower(copies, folder), unrounded=unrounded)

        return replace(_attempt(lower), changes=changes)

    def lower_cut(self, cut: GraphCut, folder: Path, remedy: Remedy | None = None) -> LoweringOutcome:
        def lower() -> LoweringOutcome:
            # A recipe may name every method.
            programs = {method: copied(self._trivial) for method in self._programs}
            inputs = list(self._trivial.example_inputs[0])
            if cut.nodes:
                part = self._part(cut)
                programs[cut.method] = self._exported(cut.method, part, remedy)
                inputs = part.inputs(self._examples[cut.method] if cut.inputs is None else cut.inputs)
            calls = run_eagerly(programs, programs, [EagerCall(method=cut.method, inputs=inputs)])
            return replace(self._lower(programs, folder, remedy, with_record=False), calls=calls)

        return _attempt(lower)

    def lower_reproducer(self, cut: GraphCut, folder: Path, settings: Settings, reason: str) -> LoweringOutcome:
        """Write the cut as a script, and lower it as that script does."""
        part, example = self._part(cut), self._examples[cut.method]
        module, inputs = part.module(example), part.inputs(example if cut.inputs is None else cut.inputs)
        reproducer = make_reproducer(module, part.inputs(example), inputs, part.bounds(), settings, reason)

        def lower() -> LoweringOutcome:
            with torch.no_grad():
                call = EagerCall(method="forward", inputs=inputs, outputs=module(*cloned(inputs)))
            recording.save(reproducer.lower(), folder, with_record=False)
            return LoweringOutcome(calls=[call])

        return replace(_attempt(lower), reproducer=reproducer)

    def node_counts(self) -> dict[str, int]:
        """Count the working nodes of each method that can be cut."""
        return {method: len(working_nodes(self._programs[method])) for method in self._examples}

    def origins(self, cut: GraphCut) -> list[NodeOrigin]:
        return [_with_types(node) for node in self._nodes(cut)]

    def remedies(self, cut: GraphCut, reason: str) -> list[Remedy]:
        return list(remedies.candidates(self._programs[cut.method], self._nodes(cut), reason))

    def module_names(self, method: str) -> ModuleNames:
        program = self._programs[method]
        return ModuleNames(
            stacks=[origin_of(node).modules for node in program.graph.nodes],
            modules=[entry.fqn for entry in program.module_call_graph],
            weights=[*program.state_dict, *program.constants],
        )

    def _lower(
        self, programs: Programs, folder: Path, remedy: Remedy | None = None, with_record: bool = True
    ) -> LoweringOutcome:
        from executorch.exir import EdgeProgramManager

        with recording.recording(EdgeProgramManager), remedies.applied(remedy, dict(programs)) as changed:
            manager = self._recipe(changed)
            if hasattr(manager, "to_executorch"):
                manager = manager.to_executorch()
        if not hasattr(manager, "write_to_file"):
            raise TypeError(f"the recipe returned a {type(manager).__name__}, and not what to_executorch() returns")
        return LoweringOutcome(notes=recording.save(manager, folder, with_record=with_record))

    def _nodes(self, cut: GraphCut) -> list[Node]:
        nodes = working_nodes(self._programs[cut.method])
        return [nodes[place] for place in cut.nodes]

    def _part(self, cut: GraphCut) -> ProgramPart:
        return ProgramPart(self._programs[cut.method], self._sizes[cut.method], self._nodes(cut))

    def _exported(self, method: str, part: ProgramPart, remedy: Remedy | None) -> ExportedProgram:
        module = part.module(self._examples[method], torch.clone if remedy == remedies.CLONED_INPUTS else None)
        inputs = part.inputs(self._examples[method])
        if remedy == remedies.CONTIGUOUS_INPUTS:
            inputs = [value.contiguous() if torch.is_tensor(value) else value for value in inputs]
        return torch.export.export(module, tuple(inputs), dynamic_shapes=part.dynamic_shapes() or None)

    @cached_property
    def _trivial(self) -> ExportedProgram:
        return torch.export.export(torch.nn.Sigmoid(), (torch.ones(2),))


def _attempt(lower: Callable[[], LoweringOutcome]) -> LoweringOutcome:
    try:
        with _silenced():
            return lower()
    except Exception as error:
        return LoweringOutcome(failure=describe(error))


@contextmanager
def _silenced() -> Iterator[None]:
    """A lowering that fails prints whole graphs."""
    text = io.StringIO()
    with redirect_stdout(text), redirect_stderr(text), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # A log's handler keeps the stream that it was made with.
        with patch.object(logging.StreamHandler, "emit"):
            yield


def _with_types(node: Node) -> NodeOrigin:
    inputs, outputs = _tensors(node.all_input_nodes), _tensors([node])
    types = f"({', '.join(map(_type, inputs))}) -> {', '.join(map(_type, outputs))}"
    return replace(origin_of(node), types=types, rank=max((tensor.dim() for tensor in inputs + outputs), default=0))


def _tensors(nodes: Sequence[Node]) -> list[torch.Tensor]:
    return [value for value in pytree.tree_leaves([node.meta.get("val") for node in nodes]) if torch.is_tensor(value)]


def _type(tensor: torch.Tensor) -> str:
    """Show the example's sizes, with a star on those that are dynamic."""
    sizes = (str(size) if isinstance(size, int) else f"{size.node.hint or ''}*" for size in tensor.shape)
    return f"{str(tensor.dtype).removeprefix('torch.')}[{','.join(sizes)}]"
