"""Find the nodes that an export fails on, by lowering parts of it with the user's own recipe; then try remedies."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from etscope.errors import EtscopeError
from etscope.etrecord.layers import Layer
from etscope.etrecord.module_paths import ModulePaths
from etscope.export.failures import layer_of
from etscope.lowering.channel import Unavailable
from etscope.lowering.eager import EagerCall
from etscope.lowering.export import Export, GraphCut, LoweringOutcome
from etscope.lowering.remedies import Remedy
from etscope.lowering.reproducer import PLAIN_SETTINGS, Reproducer
from etscope.support import progress
from etscope.support.wording import counted, listed
from etscope.targets.executorch.imports import quietly
from etscope.workflows.checking import Checker, ExportFault, Stage
from etscope.workflows.lowered_files import files_in

_MOST_XNNPACK_DIMENSIONS = 6
_FEW_NODES = 8  # At most this many are left out one by one, and named.


@dataclass(frozen=True, kw_only=True)
class GuiltyNode:
    layer: Layer
    operator: str
    types: str
    rank: int

    def __str__(self) -> str:
        return f"{self.operator} in {self.layer.in_words() or 'the model'}: {self.types}"


@dataclass(frozen=True, kw_only=True)
class ExportDiagnosis:
    fault: ExportFault  # As the guilty nodes show it by themselves, if any were found.
    guilty: Sequence[GuiltyNode] = ()
    finding: str = ""  # What the experiments showed, if it is not a few nodes.
    remedies: Sequence[Remedy] = ()  # Each gave the whole program with right outputs.
    obstacle: str = ""  # Why no remedy could be tried.
    reproducer: Reproducer | None = None
    is_reproduced: bool = False

    @property
    def layers(self) -> str:
        return listed(filter(None, (node.layer.in_words() for node in self.guilty)))

    @property
    def _reason(self) -> str:
        rank = max(node.rank for node in self.guilty)
        # XNNPACK's own message has only a code.
        if rank > _MOST_XNNPACK_DIMENSIONS and "XnnpackBackend" in self.fault.reason:
            return f"XNNPACK takes at most {_MOST_XNNPACK_DIMENSIONS} dimensions, and this has {rank}"
        return self.fault.reason

    def lines(self) -> list[str]:
        if not self.guilty:
            return [self.finding] if self.finding else []
        subject = "This fails" if len(self.guilty) == 1 else "These fail together,"
        lines = [f"{subject} with no other layer:", *(f"  {node}" for node in self.guilty), f"Why: {self._reason}."]
        for remedy in self.remedies:
            lines.append(f"Tried, with right outputs: {remedy.advice}:")
            lines += [f"    {line}".rstrip() for line in remedy.code.split("\n")]
        if not self.remedies:
            why = f"could be checked, since {self.obstacle}" if self.obstacle else "that was tried gave a right program"
            lines.append(f"No remedy {why}. Write that layer with other ops.")
        return lines


def diagnose(export: Export, checker: Checker, fault: ExportFault, call: EagerCall | None = None) -> ExportDiagnosis:
    """`call` is the one that shows the fault, unless any would."""
    with progress.working("Finding the layer that fails"), quietly():
        try:
            return _GuiltyNodeSearch(export, checker, fault, call).diagnosis()
        except (EtscopeError, Unavailable) as error:  # It must not hide the fault.
            return ExportDiagnosis(fault=fault, finding=f"The search for the layer failed: {error}")


def narrowed(nodes: Sequence[int], fails: Callable[[Sequence[int]], bool]) -> Sequence[int]:
    """Shrink the nodes to a few that still fail. That costs about two whole lowerings, as small parts lower quickly."""
    while smaller := next(filter(fails, _smaller_parts(tuple(nodes))), None):
        nodes = smaller
    return nodes


def _smaller_parts(nodes: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    if len(nodes) < 2:
        return
    half, quarter = len(nodes) // 2, len(nodes) // 4
    yield from (nodes[:half], nodes[half:])
    if len(nodes) > _FEW_NODES:  # The guilty nodes lie on both sides of the middle.
        yield from (nodes[quarter:-quarter], nodes[quarter:], nodes[:-quarter])
    else:
        yield from (nodes[:place] + nodes[place + 1 :] for place in range(len(nodes)))


class _GuiltyNodeSearch:
    def __init__(self, export: Export, checker: Checker, fault: ExportFault, call: EagerCall | None) -> None:
        self._export = export
        self._expectations = export.expectations()
        self._checker = checker
        self._fault = fault
        self._call = call
        self._fault_of = cache(self._try)

    def diagnosis(self) -> ExportDiagnosis:
        counts = self._export.node_counts()
        failed = self._call.method if self._call else self._fault.error.failure.method if self._fault.error else None
        methods = [method for method in counts if failed in (None, method)]
        if methods and self._fails(methods[0], ()):
            finding = "A trivial model fails in the same way, so no layer is at fault."
            return ExportDiagnosis(fault=self._fault, finding=finding)
        for method in methods:
            nodes = narrowed(range(counts[method]), partial(self._fails, method))
            if 0 < len(nodes) <= _FEW_NODES and self._fails(method, nodes):
                return self._of_guilty(method, tuple(nodes))
            if len(nodes) < counts[method]:
                ends = self._named(self._cut(method, (nodes[0], nodes[-1])))
                span = f"{counted(len(nodes), 'op')} from {ends[0].layer.in_words()} to {ends[1].layer.in_words()}"
                return ExportDiagnosis(
                    fault=self._fault, finding=f"The {span} fail together, and no smaller part does."
                )
        return ExportDiagnosis(
            fault=self._fault, finding="No part of the model fails by itself, so no layer can be named."
        )

    def _of_guilty(self, method: str, nodes: tuple[int, ...]) -> ExportDiagnosis:
        cut, fault = self._cut(method, nodes), self._fault_of(method, nodes)
        assert fault is not None
        reproducer, is_reproduced = self._reproducer(cut, fault)
        obstacle = self._expectations.problem
        candidates = [] if obstacle else self._export.remedies(cut, fault.reason)
        return ExportDiagnosis(
            fault=fault,
            guilty=self._named(cut),
            remedies=[remedy for remedy in candidates if self._works(remedy, cut)],
            obstacle=obstacle,
            reproducer=reproducer,
            is_reproduced=is_reproduced,
        )

    def _cut(self, method: str, nodes: Sequence[int]) -> GraphCut:
        return GraphCut(method=method, nodes=nodes, inputs=self._call.inputs if self._call else None)

    def _fails(self, method: str, nodes: Sequence[int]) -> bool:
        return self._fault.is_like(self._fault_of(method, tuple(nodes)))

    def _try(self, method: str, nodes: tuple[int, ...]) -> ExportFault | None:
        with self._folder() as folder:
            return self._outcome(self._export.lower_cut(self._cut(method, nodes), folder), folder)

    def _outcome(self, lowering: LoweringOutcome, folder: Path) -> ExportFault | None:
        if lowering.failure or self._fault.stage is Stage.LOWERING:
            return ExportFault.of_lowering(lowering.failure) if lowering.failure else None
        return self._checker.check(files_in(folder), lowering.calls).fault

    def _works(self, remedy: Remedy, cut: GraphCut) -> bool:
        """Whether the remedy gives a right program. It is tried on the guilty nodes first, since that is quick."""
        with self._folder() as folder:
            lowering = self._export.lower_cut(cut, folder, remedy)
            if lowering.failure or self._checker.check(files_in(folder), lowering.calls).fault:
                return False
        sessions = [self._expectations.calls, *([sized.call] for sized in self._expectations.sized if sized.call)]
        with self._folder() as folder:
            if self._export.lower(folder, remedy).failure:
                return False
            return all(self._checker.check_fully(files_in(folder), calls).is_right for calls in sessions)

    def _reproducer(self, cut: GraphCut, fault: ExportFault) -> tuple[Reproducer | None, bool]:
        """Return a reproducer, and whether it was seen to fail in the same way."""
        tried = []
        for settings in PLAIN_SETTINGS:
            with self._folder() as folder:
                lowering = self._export.lower_reproducer(cut, folder, settings, fault.reason)
                if fault.is_like(self._outcome(lowering, folder)):
                    return lowering.reproducer, True
            tried.append(lowering.reproducer)
        return tried[0], False

    def _named(self, cut: GraphCut) -> list[GuiltyNode]:
        names = self._export.module_names(cut.method)
        paths = ModulePaths(names.stacks, names.modules, names.weights)
        nodes = (replace(node, modules=paths.true_stack(node.modules)) for node in self._export.origins(cut))
        return [
            GuiltyNode(layer=layer_of(node), operator=node.operator, types=node.types, rank=node.rank) for node in nodes
        ]

    @contextmanager
    def _folder(self) -> Iterator[Path]:
        folder = Path(tempfile.mkdtemp(dir=self._checker.scratch)).absolute()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
