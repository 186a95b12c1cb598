"""The values that a dynamic model's symbolic sizes had in each run."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from etscope.etdump.trace import EventOrigin
from etscope.etrecord.graph import Graph, Ref
from etscope.etrecord.symbols import Symbols, input_names, shape_of, sizes_of, solve, symbols_in
from etscope.inspector.attribution.layer_times import LayerTimes
from etscope.inspector.attribution.profile import Profile
from etscope.ops import kinds

_MAX_RUNS_READ = 256  # Evenly spread. They are plenty for a median, and each takes a step in Python.

_Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class EqualRuns:
    """Runs whose inputs had the same shapes."""

    runs: np.ndarray
    symbols: Symbols
    shapes: list[_Shape]  # Of the dynamic inputs.
    runs_read: int

    @property
    def are_all(self) -> bool:
        return len(self.runs) == self.runs_read


def commonest_sizes(profile: Profile, layer_times: LayerTimes, graph: Graph) -> EqualRuns | None:
    """Return the largest group of runs with the same sizes, the latest on a tie. None if no sizes are known."""
    dynamic_inputs = [name for name in input_names(graph) if name in graph.symbolic_sizes]
    wanted = {symbol for name in dynamic_inputs for size in sizes_of(graph, name) for symbol in symbols_in(size)}
    if not wanted:
        return None
    read = _spread(layer_times)
    results = _telling_results(layer_times, graph)
    runs_by_symbols: dict[tuple[tuple[str, int], ...], list[int]] = defaultdict(list)
    for run in read.tolist():
        symbols = _symbols_of_run(profile, run, graph, results)
        if known := tuple(sorted((name, value) for name, value in symbols.items() if name in wanted)):
            runs_by_symbols[known].append(run)
    if not runs_by_symbols:
        return None
    values, runs = max(runs_by_symbols.items(), key=lambda item: (len(item[1]), item[1][-1]))
    shapes = [shape for name in dynamic_inputs if (shape := shape_of(graph, name, dict(values)))]
    return EqualRuns(runs=np.array(runs), symbols=dict(values), shapes=shapes, runs_read=len(read))


def largest_sizes(profile: Profile, runs: list[LayerTimes], graph: Graph) -> Symbols:
    """Return each symbol's largest value, among the runs whose sizes are known."""
    largest: dict[str, int] = {}
    for layer_times in runs:
        results = _telling_results(layer_times, graph)
        for run in _spread(layer_times).tolist():
            for name, value in _symbols_of_run(profile, run, graph, results).items():
                largest[name] = max(value, largest.get(name, 0))
    return largest


def _spread(layer_times: LayerTimes) -> np.ndarray:
    return layer_times.runs[np.unique(np.linspace(0, len(layer_times.runs) - 1, _MAX_RUNS_READ).round().astype(int))]


def _symbols_of_run(profile: Profile, run: int, graph: Graph, results: dict[int, str]) -> Symbols:
    """Saved inputs that disagree with the trace's own shapes are of other runs, and are not used."""
    names = input_names(graph)
    given = profile.phases.input_shapes(run)
    inputs = [(names[place], shape) for place, shape in given.items() if place < len(names)]
    inputs = [(name, shape) for name, shape in inputs if name in graph.symbolic_sizes]
    captured = _captured_shapes(profile, run, graph, results)
    return solve(graph, inputs + captured) or solve(graph, captured) or {}


def _telling_results(layer_times: LayerTimes, graph: Graph) -> dict[int, str]:
    """Name, by instruction, the first operator's result that has each symbolic shape."""
    first: dict[tuple[str, ...], tuple[int, str]] = {}
    for site in layer_times.sites:
        if site.kind != "operator" or site.instruction is None or not site.nodes or len(site.outputs) != 1:
            continue
        node = site.nodes[0]
        # Copies are added and merged after the record is taken, so their links are the least sure.
        if node.op == site.op and node.operator not in kinds.COPIES and node.outputs[:1]:
            name = node.outputs[0]
            if name in graph.symbolic_sizes:
                first.setdefault(tuple(sizes_of(graph, name)), (site.instruction, name))
    return dict(first.values())


def _captured_shapes(profile: Profile, run: int, graph: Graph, results: dict[int, str]) -> list[tuple[str, _Shape]]:
    """Return the shapes that a run captured of `results` and of the method's outputs."""
    runs = profile.timings.runs
    trace = runs.trace
    debug = trace.debug
    rows = np.arange(*debug.block.searchsorted([runs.block[run], runs.block[run] + 1]))
    is_output = debug.is_output[rows].astype(bool)
    is_telling = (
        ~is_output & (debug.origin[rows] == EventOrigin.RUNTIME) & np.isin(debug.instruction[rows], list(results))
    )
    named = [(results[int(debug.instruction[row])], row) for row in rows[is_telling]]
    outputs = [port.value for port in graph.outputs if port.kind == "user_output"]
    if len(outputs) == is_output.sum():
        named += [(ref.name, row) for ref, row in zip(outputs, rows[is_output], strict=True) if isinstance(ref, Ref)]
    tensors = [(name, row) for name, row in named if name in graph.symbolic_sizes and debug.sizes[row] >= 0]
    return [(name, tuple(trace.shape(debug.sizes[row]))) for name, row in tensors]
