"""The reference: the float model's graph, with any layers rounding as they would at a lower precision."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from etscope.accuracy.measure import worst_score
from etscope.backends.xnnpack.numbers import rounded_by_row
from etscope.errors import UsageError
from etscope.etrecord.module_paths import ModulePaths
from etscope.experiments.tune import recipe
from etscope.experiments.tune.accuracy import Outputs, noise_of
from etscope.experiments.tune.plans import DYNAMIC, FOUR_BIT, FOUR_BIT_TABLE, INT8_TABLE, STATIC, Choice, Choices
from etscope.experiments.tune.samples import Call
from etscope.support import progress
from etscope.support.wording import listed

aten = torch.ops.aten
_LEAST_SCALE = 2**-12  # XNNPACKQuantizer's, which costs a layer of small weights some of its levels.


@dataclass(frozen=True, kw_only=True)
class TunableLayer:
    precisions: tuple[str, ...]  # Those that it may have, besides float.
    nodes: tuple[Node, ...]  # With the ops that follow its precision.


@dataclass(frozen=True, kw_only=True)
class Boundary:
    """A value that is converted unless all these layers are static, or none is. None stands for a float op."""

    layers: frozenset[str | None]
    elements: int


class Simulation:
    def __init__(self, exported: Any, example: Call, *, has_tables: bool = True) -> None:
        """`exported` is functional. `has_tables` says whether embeddings may be quantized."""
        _require_plain(exported)
        self._paths = ModulePaths.of_exported(exported)
        # A quantizer with nothing to do still folds the batch norms, which comes before rounding.
        self._module = recipe.prepare_pt2e(recipe.flat_module(exported), recipe.quantizer({}, STATIC))
        self._nodes: list[Node] = list(self._module.graph.nodes)
        self._layer_of = {node: name for node in self._nodes if (name := recipe.layer_of(node)) is not None}
        # The example's own sizes, in place of symbols. Preparing also makes some nodes anew, with none at all.
        for node, value in self._run(example, frozenset()).items():
            node.meta["val"] = value.to("meta") if torch.is_tensor(value) else value
        grouped = defaultdict(list)
        for node, name in self._layer_of.items():
            grouped[name].append(node)
        self.layers = {
            name: TunableLayer(precisions=_precisions(nodes, has_tables), nodes=tuple(nodes))
            for name, nodes in grouped.items()
        }
        self._ranges: dict[str, tuple[float, int]] = {}
        self._weights: dict[tuple[Node, str], torch.Tensor] = {}

    def take_ranges(self, static: Any) -> None:
        """Take the int8 ranges from the graph of the uniform static export, whose nodes have the same names."""
        for node in static.graph.nodes:
            if node.target == torch.ops.quantized_decomposed.quantize_per_tensor.default:
                self._ranges.setdefault(node.args[0].name, node.args[1:3])

    def boundaries(self) -> Iterator[Boundary]:
        for node in self._nodes:
            layers = frozenset(self._layer_of.get(end) for end in (node, *node.users))
            if len(layers) > 1 and node.name in self._ranges:
                yield Boundary(layers=layers, elements=node.meta["val"].numel())

    def layer_by_module(self) -> dict[str, str]:
        """Map a trace's modules to layers. An activation's module counts for the layer that it follows."""
        owners = defaultdict(set)
        for node in self._nodes:
            if node.op == "call_function" and (module := self._paths.module_of(node)) is not None:
                owners[module].add(self._layer_of.get(node))
        alone = {module: name for module, (name, *others) in owners.items() if name is not None and not others}
        return alone | {name: name for name in self.layers}

    def outputs(self, call: Call, choices: Choices) -> Outputs:
        values = self._run(call, choices)
        return [values[node] for node in self._results]

    def harms(self, calls: Sequence[Call], options: Collection[Choice]) -> dict[Choice, float]:
        """Return the noise that each option alone adds, as a part of the output's power, on its worst input."""
        # Ids that stay the same would hide every harm, so they are judged by the last layer's result.
        probes = [node for node in self._results if node.meta["val"].is_floating_point()] or list(self._layer_of)[-1:]
        noise = dict.fromkeys(options, 0.0)
        for call in progress.track(calls, "Rounding each layer alone"):
            exact = self._run(call, frozenset())
            for option in options:
                values = self._run(call, frozenset([option]), exact)
                score = worst_score(map(values.get, probes), map(exact.get, probes))
                noise[option] = max(noise[option], noise_of(score))
        return noise

    @property
    def _results(self) -> list[Node]:
        returned: Any = self._nodes[-1].args[0]
        return [node for node in returned if isinstance(node, Node) and torch.is_tensor(node.meta["val"])]

    def _run(self, call: Call, choices: Choices, exact: dict[Node, Any] | None = None) -> dict[Node, Any]:
        """Compute every node's value. With `exact` values, only what the choices change is computed again."""
        precision_of = {node: precision for name, precision in choices for node in self.layers[name].nodes}
        values = dict(exact or zip(self._module.graph.find_nodes(op="placeholder"), call, strict=True))
        changed: set[Node] = set()
        interpreter = torch.fx.Interpreter(self._module, garbage_collect_values=False)
        for node in self._nodes[:-1]:
            if node in values and node not in precision_of and changed.isdisjoint(node.all_input_nodes):
                continue
            changed.add(node)
            args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
            if node in precision_of:
                values[node] = self._rounded_call(node, list(args), kwargs, precision_of[node])
            else:
                values[node] = getattr(interpreter, node.op)(node.target, args, kwargs)
        return values

    def _rounded_call(self, node: Any, args: list[Any], kwargs: Any, precision: str) -> torch.Tensor:
        if node.target == aten.embedding.default:
            rows = node.target(*args, **kwargs)
            return _rounded_weight(rows.reshape(-1, rows.shape[-1]), precision).view(rows.shape)
        if node.target in recipe.WEIGHTED:
            key = node, FOUR_BIT if precision == FOUR_BIT else STATIC
            if key not in self._weights:
                self._weights[key] = _rounded_weight(args[1], precision)
            args[1] = self._weights[key]
            if precision != STATIC:
                args[0] = rounded_by_row(args[0], 1 if node.target == aten.linear.default else args[0].dim() - 1)
        if precision != STATIC:
            return node.target(*args, **kwargs)
        args = [self._rounded(source, value) for source, value in zip(node.args, args, strict=True)]
        return self._rounded(node, node.target(*args, **kwargs))

    def _rounded(self, source: Any, value: Any) -> Any:
        if not isinstance(source, Node) or source.name not in self._ranges:
            return value
        return torch.fake_quantize_per_tensor_affine(value, *self._ranges[source.name], -128, 127)


def _require_plain(exported: Any) -> None:
    signature = exported.graph_signature
    if changed := [*signature.buffers_to_mutate.values(), *signature.user_inputs_to_mutate.values()]:
        cause = f"it changes {listed(changed)} as it runs, and tune needs calls that are independent"
        raise UsageError("the model", cause, "Tune it without its cache or state.")
    control_flow = (torch.ops.higher_order.cond, torch.ops.higher_order.while_loop)
    if any(node.target in control_flow for node in exported.graph.nodes):
        raise UsageError("the model", "tune cannot follow torch.cond or a loop", "Tune each branch as a model.")


def _precisions(nodes: Sequence[Node], has_tables: bool) -> tuple[str, ...]:
    weights = {node: weight.meta["val"] for node in nodes if (weight := recipe.weight_of(node)) is not None}
    are_tables = {node.target == aten.embedding.default for node in weights}
    if any(node.meta["val"].dtype != torch.float32 for node in nodes) or len(are_tables) > 1:
        return ()
    in_groups = all(weight.dim() == 2 and weight.shape[1] % recipe.GROUP == 0 for weight in weights.values())
    if True in are_tables:
        return () if not has_tables else (INT8_TABLE, FOUR_BIT_TABLE) if in_groups else (INT8_TABLE,)
    return (DYNAMIC, STATIC, FOUR_BIT) if in_groups else (DYNAMIC, STATIC)


def _rounded_weight(weight: torch.Tensor, precision: str) -> torch.Tensor:
    """Round symmetrically, with a scale for each output channel or each group."""
    is_4_bit = precision in (FOUR_BIT, FOUR_BIT_TABLE)
    rows = weight.reshape(-1, recipe.GROUP) if is_4_bit else weight.flatten(1)
    largest = rows.abs().amax(1, keepdim=True)
    top = 7 if is_4_bit else 127
    if precision in (DYNAMIC, STATIC):
        scale = (largest / top).clamp(min=_LEAST_SCALE)
    else:
        scale = (largest / (top + 0.5)).clamp(min=torch.finfo().eps)
    return ((rows / scale).round().clamp(-top - 1, top) * scale).view(weight.shape)
