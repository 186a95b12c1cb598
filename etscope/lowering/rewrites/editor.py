"""Change a functional program in place, so that its sizes stay symbolic and its state stays state."""

import operator
import warnings
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensorMode
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument
from torch.fx import Node
from torch.fx.node import map_arg

from ..failures import NodeOrigin, origin_of
from ..programs import is_quantization, operator_name, stored_tensors, user_inputs
from .nodes import aten, is_static, same_size, shape, value_of

# Lowering takes these apart in any case, into ops that have rewrites.
_OPENED = (
    aten.rms_norm.default,
    aten._fused_rms_norm.default,
    aten.einsum.default,
    aten.baddbmm.default,
    aten.glu.default,
)
_OPENED_IF_STATIC = (aten.lstm.input, aten.gru.input)  # Opening one unrolls it.
_ORIGIN = ("nn_module_stack", "stack_trace", "custom")


class Unsuitable(Exception):
    """A node turns out not to meet a precondition, and is left alone."""


@dataclass(frozen=True, kw_only=True)
class Rewrite:
    name: str
    summary: str
    targets: Collection[Any] | None  # None for any operator.
    # Returns the node's replacement (one for each result, if it has several), or None to leave it.
    replace: Callable[["Editor", Node], Node | Sequence[Node] | None]
    # If False, it skips constant work, and ops between a dequantize and a quantize, which fuse with them.
    takes_any_node: bool = False


def functional(program: ExportedProgram) -> ExportedProgram:
    """Return a copy in which no op writes to a tensor, so that a node can be replaced without regard to views."""
    is_fixed = all(map(is_static, user_inputs(program)))
    opened = _OPENED + _OPENED_IF_STATIC if is_fixed else _OPENED
    table = torch.export.default_decompositions()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        return program.run_decompositions({op: table[op] for op in opened if op in table})


class Editor:
    def __init__(self, program: ExportedProgram, state: Collection[str]) -> None:
        """`state` names the buffers that any method changes."""
        self.program = program
        self.graph = program.graph
        self._mode = torch._guards.detect_fake_mode([value_of(node) for node in self.graph.nodes]) or FakeTensorMode()
        self._current = self.graph.output_node()
        self._shared: dict[Hashable, Any] = {}
        self._constants: set[Node] = set()
        stored = stored_tensors(program)
        specs = {spec.arg.name: spec for spec in program.graph_signature.input_specs}
        self._values: dict[Node, Any] = {
            node: stored[node.name].detach()
            for node in self.graph.find_nodes(op="placeholder")
            if _is_fixed(specs[node.name], stored.get(node.name), state)
        }
        for node in self.graph.find_nodes(op="call_function", target=aten._assert_tensor_metadata.default):
            self.graph.erase_node(node)  # Lowering drops these, and until then they count as users.

    def apply(self, rewrite: Rewrite) -> list[NodeOrigin]:
        """Return the origins of the nodes that the rewrite replaced."""
        if any("as_strided" in operator_name(node) for node in self.graph.nodes):
            return []  # That op depends on strides, which a replacement may change.
        self._shared.clear()
        self._constants = set(self.graph.find_nodes(op="placeholder")) & self._values.keys()
        for node in self.graph.nodes:
            self._note_if_constant(node)
        replaced = [origin_of(node) for node in list(self.graph.nodes) if self._replaces(rewrite, node)]
        self.graph.eliminate_dead_code()
        self._values = {node: value for node, value in self._values.items() if node.op == "placeholder"}
        return replaced

    def finished(self) -> ExportedProgram:
        signature = self.program.graph_signature
        for node in self.graph.nodes:
            if node.target in (aten.view.default, aten._unsafe_view.default):
                node.target = aten.reshape.default  # A replacement's strides may not allow a view.
        unused = {node.name: node for node in self._values if not node.users}
        for spec in (spec for spec in signature.input_specs if spec.arg.name in unused):
            self.graph.erase_node(unused[spec.arg.name])
            self.program.state_dict.pop(str(spec.target), None)
            self.program.constants.pop(str(spec.target), None)
        signature.input_specs = [spec for spec in signature.input_specs if spec.arg.name not in unused]
        self.program.graph_module.recompile()
        self.program.validate()
        return self.program

    def call(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        """Add a node, with the layer and the source line of the one that is being replaced."""
        fake_args, fake_kwargs = map_arg((args, kwargs), value_of)
        sizes = self._mode.shape_env
        with self._mode, enable_python_dispatcher(), sizes.suppress_guards() if sizes else nullcontext():
            value = target(*fake_args, **fake_kwargs)
        with self.graph.inserting_before(self._current):
            node = self.graph.call_function(target, args, kwargs)
        node.meta = {key: self._current.meta[key] for key in _ORIGIN if key in self._current.meta} | {"val": value}
        self._note_if_constant(node)
        return node

    def reshape(self, node: Node, sizes: Sequence[Any]) -> Node:
        """XNNPACK takes one dynamic size, if it is written as -1. Any other must be a size of the replaced node's."""
        written: list[Any] = [size if isinstance(size, int) else self._source_of(size) for size in map(_plain, sizes)]
        dynamic = [axis for axis, size in enumerate(written) if not isinstance(size, int)]
        unknown = [axis for axis in dynamic if written[axis] is None]
        if len(unknown) > 1 or 0 in written:
            raise Unsuitable
        for axis in dynamic:
            is_inferred = axis == (unknown or dynamic)[0]
            written[axis] = -1 if is_inferred else self.call(aten.sym_size.int, *written[axis])
        # Torch would turn the -1 of a reshape that copies back into a symbol.
        return self.call(aten.reshape.default, self.contiguous(node), written)

    def contiguous(self, node: Node) -> Node:
        if torch._prims_common.is_contiguous_or_false(value_of(node)):
            return node
        return self.call(aten.clone.default, node, memory_format=torch.contiguous_format)

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """Make a value once for each key and rewrite, such as a mask that all blocks share."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def is_constant(self, node: Any) -> bool:
        return node in self._constants

    def evaluate(self, node: Node) -> Any:
        """Compute a constant node's value."""
        for source in self.sources(node):
            if source not in self._values:
                args, kwargs = map_arg((source.args, source.kwargs), self._values.__getitem__)
                self._values[source] = source.target(*args, **kwargs)  # type: ignore[operator]
        return self._values[node]

    def sources(self, node: Node) -> list[Node]:
        """Return a constant node and all that it is computed from, in the graph's order."""
        ancestors, pending = {node}, [node]
        while pending:
            pending += (new := set(pending.pop().all_input_nodes) - ancestors)
            ancestors |= new
        return sorted(ancestors)

    def store(self, tensor: torch.Tensor, like: Node | None = None) -> Node:
        """Add a stored tensor. It belongs to the module of the weight that `like` is computed from."""
        signature, inputs = self.program.graph_signature, user_inputs(self.program)
        targets = {spec.arg.name: spec.target for spec in signature.input_specs}
        weights = [targets[source.name] for source in self.sources(like) if source.op == "placeholder"] if like else []
        first = inputs[0] if inputs else next(node for node in self.graph.nodes if node.op != "placeholder")
        with self.graph.inserting_before(first):
            node = self.graph.placeholder("c_folded")
        node.target = node.name
        target = f"{weights[0]}_{node.name[2:]}" if weights else node.name[2:]
        tensor = tensor.clone(memory_format=torch.contiguous_format)
        node.meta["val"] = self._mode.from_tensor(tensor, static_shapes=True)
        spec = InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(node.name), target)
        signature.input_specs.insert(len(signature.input_specs) - len(inputs), spec)
        self.program.constants[target] = self._values[node] = tensor
        self._constants.add(node)
        return node

    def _replaces(self, rewrite: Rewrite, node: Node) -> bool:
        is_target = rewrite.targets is None or node.target in rewrite.targets
        if node.op != "call_function" or not node.users or not is_target:
            return False
        if not rewrite.takes_any_node and (node in self._constants or _is_quantized(node)):
            return False
        self._current = node
        try:
            result = rewrite.replace(self, node)
        except Unsuitable:
            return False
        if result is None:
            return False
        pairs = [(node, result)] if isinstance(result, Node) else [(user, result[user.args[1]]) for user in node.users]  # type: ignore[index]
        # An output must stay a tensor of its own.
        if any(_is_output(old) and (new.users or new.op == "placeholder") for old, new in pairs):
            return False
        with self.program.graph_module._set_replace_hook(self.program.graph_signature.get_replace_hook()):
            for old, new in pairs:
                was_dense = torch.is_tensor(value_of(old)) and torch._prims_common.is_contiguous_or_false(value_of(old))
                old.replace_all_uses_with(self.contiguous(new) if was_dense else new)
        return True

    def _source_of(self, size: Any) -> tuple[Node, int] | None:
        sizes = (
            (node, axis, other) for node in self._current.all_input_nodes for axis, other in enumerate(shape(node))
        )
        return next(((node, axis) for node, axis, other in sizes if same_size(size, other)), None)

    def _note_if_constant(self, node: Node) -> None:
        if node.op == "call_function" and is_pure(node) and self._constants.issuperset(node.all_input_nodes):
            if is_static(node) and not isinstance(value_of(node), torch.SymInt | torch.SymBool | torch.SymFloat):
                self._constants.add(node)


def is_pure(node: Node) -> bool:
    """Whether its inputs alone decide its result. Quantization ops never count, since the partitioner needs them."""
    target: Any = node.target
    if target is operator.getitem:
        return True
    if getattr(target, "namespace", None) != "aten" or value_of(node) is None or "empty" in operator_name(node):
        return False
    return torch.Tag.nondeterministic_seeded not in target.tags and not is_quantization(node)


def _is_fixed(spec: InputSpec, tensor: Any, state: Collection[str]) -> bool:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or spec.target in state:
        return False
    # A buffer that is all of one value looks like a cache, which an unseen method or a custom op may fill.
    return not (spec.kind is InputKind.BUFFER and bool((tensor == tensor.flatten()[:1]).all()))


def _is_quantized(node: Node) -> bool:
    is_fed = any("dequantize" in operator_name(source) for source in node.all_input_nodes)
    return is_fed and (any(map(is_quantization, node.users)) or node.target in (aten.addmm.default, aten.mm.default))


def _is_output(node: Node) -> bool:
    return any(user.op == "output" for user in node.users)


def _plain(size: Any) -> Any:
    return int(size.node.expr) if isinstance(size, torch.SymInt) and size.node.expr.is_number else size
