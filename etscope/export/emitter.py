"""From scheduled nodes to a method's values and instructions."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from etscope.errors import ExportError
from etscope.etrecord.graph import Constant, Graph, Node, Port, Ref
from etscope.etrecord.record import MethodMap
from etscope.export.method_builder import MethodBuilder
from etscope.export.mutations import spell_out
from etscope.export.operators import kernel_for
from etscope.export.partitioning import CompiledPartition
from etscope.ops.names import OpName
from etscope.program.model import NO_VALUE, JumpIfFalse, KernelCall, LiteralList, Method, Tensor, ValueList
from etscope.tensors.dtypes import BY_NAME
from etscope.tensors.torch_bridge import dtype_of, torch_dtype

# The ops that give a number about a tensor, with the overloads that the runtime has for them.
_SCALAR_OF_TENSOR = {
    OpName("aten", "sym_size"): "int",
    OpName("aten", "sym_numel"): "",
    OpName("aten", "_local_scalar_dense"): "",
}
_ZEROS = {"int": 0, "bool": False, "float": 0.0}  # What a scalar holds until it is computed.

_Work = Sequence[Node | CompiledPartition]


def emit_method(name: str, graph: Graph, tensors: Mapping[str, torch.Tensor], work: _Work) -> tuple[Method, MethodMap]:
    """`tensors` has the graph's weights by their names in the module, and `work` is its nodes in running order."""
    builder = MethodBuilder(name)
    emitter = _Emitter(builder, graph)
    emitter.weights(tensors, work)
    emitter.inputs()
    emitter.body(work)
    emitter.outputs()
    builder.plan_memory()
    return builder.method, builder.maps


class _Emitter:
    """Emits one graph: the method's own, or a branch."""

    def __init__(self, builder: MethodBuilder, graph: Graph) -> None:
        self._builder = builder
        self._graph = graph
        self._types = dict(graph.types)  # It gains the types of values that only the program has.
        self._results = set(graph.output_names)
        self._scope: dict[str, int] = {}  # The method's value for each of the graph's.

    def weights(self, tensors: Mapping[str, torch.Tensor], work: _Work) -> None:
        used = {name for item in work for name in item.inputs} | self._results
        for name, target in self._graph.weights.items():
            if name not in self._graph.constants:
                self._builder.make_buffer(self._define(name), target, tensors[target])
            elif name in used:
                self._scope[name] = self._builder.add_constant(tensors[target], target)

    def inputs(self) -> None:
        indices = []
        for port in self._graph.inputs:
            if port.kind != "user_input":
                continue
            if isinstance(port.value, Ref):
                indices.append(self._define(port.value.name))
            else:  # A literal that the export fixed.
                indices.append(self._builder.add(port.value))
        self._builder.method.inputs = tuple(indices)

    def body(self, work: _Work) -> None:
        for item in work:
            if isinstance(item, CompiledPartition):
                inputs = [self._scope[name] for name in item.inputs]
                outputs = [self._define(name) for name in item.outputs]
                self._builder.emit_delegate(item, inputs, outputs)
            else:
                self._node(item)

    def outputs(self) -> None:
        """Write back the buffers and inputs that the method mutates, and name its results."""
        builder = self._builder
        mutated = self._mutated_values()
        ports = [port for port in self._graph.outputs if not self._is_in_its_buffer(port, mutated)]
        sources = [self._output_value(port, overwritten=list(mutated.values())) for port in ports]
        for port, source in zip(ports, sources, strict=True):
            if port.target:
                target = mutated[port.target]
                non_blocking = builder.add(False)
                write_back = KernelCall("aten::copy_", "", (target, source, non_blocking, target))
                builder.emit(write_back, self._graph.producers.get(port.value.name))
            if port.kind != "buffer_mutation":
                builder.method.outputs += (source,)

    def branch(self, operands: Sequence[int], outputs: Sequence[int], cond: Node) -> None:
        """Emit the whole graph as a branch of `cond`, between values that are already there."""
        for port, index in zip(self._graph.inputs, operands, strict=True):
            if isinstance(port.value, Ref):
                self._scope[port.value.name] = index
        self.body(self._graph.nodes)
        for port, output in zip(self._graph.outputs, outputs, strict=True):
            self._builder.emit_copy(self._argument(port.value, cond), output, cond)

    def _mutated_values(self) -> dict[str, int]:
        """Return the mutated values by their output ports' targets. A buffer's is its name in the module."""
        buffer_inputs = {target: name for name, target in self._graph.weights.items()}
        mutated = {}
        for port in self._graph.outputs:
            if port.kind == "buffer_mutation":
                mutated[port.target] = self._scope[buffer_inputs.get(port.target, port.target)]
            elif port.target:
                mutated[port.target] = self._scope[port.target]
        return mutated

    def _is_in_its_buffer(self, port: Port, mutated: Mapping[str, int]) -> bool:
        """Whether a custom op changed the buffer where it is, which leaves nothing to write back."""
        return port.kind == "buffer_mutation" and self._scope[port.value.name] == mutated[port.target]

    def _output_value(self, port: Port, overwritten: list[int]) -> int:
        if not isinstance(port.value, Ref):
            return self._builder.add(port.value)
        index = self._scope[port.value.name]
        if index not in overwritten:
            return index
        old_contents = self._add_like(port.value.name)
        self._builder.emit_copy(index, old_contents)
        return old_contents

    def _define(self, name: str) -> int:
        self._scope[name] = self._add_like(name)
        return self._scope[name]

    def _add_like(self, name: str) -> int:
        """Add a value of the same type as the graph's value `name`."""
        if name in self._types:
            return self._builder.add_tensor(name, self._types[name])
        if name in self._graph.scalars:
            return self._builder.add(_ZEROS[self._graph.scalars[name].kind])
        return self._builder.add(None)

    def _node(self, node: Node) -> None:
        if node.target == "higher_order.cond":
            self._cond(node)
        elif node.wrapped:
            self._mutation(node)
        elif node.target.startswith("higher_order."):
            where = f" at {node.source}" if node.source else ""
            remedy = "Of control flow, only torch.cond can; unroll it, or export with ExecuTorch."
            raise ExportError(self._builder.method.name, f"{node.op}{where} cannot be exported", remedy)
        elif self._is_primitive(node):
            self._primitive(node)
        elif self._is_free_view(node):
            self._builder.emit_view(self._arguments(node), self._define(node.outputs[0]), node)
        else:
            self._kernel(node)

    def _mutation(self, node: Node) -> None:
        buffers = {self._scope[name] for name in self._graph.weights if name not in self._graph.constants}
        state = {name for name in node.inputs if self._scope[name] in buffers}
        spelled = spell_out(self._builder.method.name, node, self._graph, state)
        self._types |= spelled.types
        for step in spelled.nodes:
            self._kernel(step)
        for name, holder in spelled.aliases.items():
            self._scope[name] = self._scope[holder]

    def _is_primitive(self, node: Node) -> bool:
        """Whether it reads a number from a tensor, or is Python's arithmetic on such numbers."""
        is_python_function = node.target.count(".") == 1  # An operator's name has an overload too.
        return node.outputs[0] in self._graph.scalars and (is_python_function or node.operator in _SCALAR_OF_TENSOR)

    def _is_free_view(self, node: Node) -> bool:
        """Whether it can share its input's memory, and so copy nothing."""
        return (
            node.target == "aten.view_copy.default"
            and node.outputs[0] not in self._results
            and self._builder.can_view(self._scope[node.inputs[0]])
        )

    def _primitive(self, node: Node) -> None:
        args = (*self._arguments(node), self._define(node.outputs[0]))
        if node.operator in _SCALAR_OF_TENSOR:
            call = KernelCall(str(node.operator), _SCALAR_OF_TENSOR[node.operator], args)
        else:
            call = KernelCall(f"executorch_prim::{node.op}", "Scalar", args)
        self._builder.emit(call, node)

    def _kernel(self, node: Node) -> None:
        """A call lists its inputs, then its out arguments, then the one value that it returns."""
        kernel = kernel_for(node, self._graph)
        args = [self._kernel_input(node, parameter) for parameter in kernel.inputs]
        outputs = [self._define(name) for name in node.outputs]
        if kernel.returns_list or len(outputs) > 1:
            returned = self._builder.add(ValueList("tensors", tuple(outputs)))
        else:
            returned = outputs[0]
        if kernel.takes_outputs:
            args += [returned] if kernel.returns_list else outputs
        self._builder.emit(KernelCall(kernel.name, kernel.overload, (*args, returned)), node)

    def _kernel_input(self, node: Node, parameter: Any) -> int:
        if parameter.name == "memory_format":  # Every tensor in our programs is contiguous.
            return self._builder.add(None)
        value = node.argument(parameter.name, parameter.default_value)
        schema_type = str(parameter.type)
        is_tensor = isinstance(value, Ref) and value.name in self._types
        if schema_type == "Tensor" and not is_tensor:
            return self._scalar_as_tensor(value, node)
        return self._argument(value, node, schema_type)

    def _scalar_as_tensor(self, value: Any, node: Node) -> int:
        """Torch wraps a number that is given for a tensor, without letting it widen the result."""
        dtypes = [tensor_type.dtype for tensor_type in self._graph.types_of(node.inputs + node.outputs)]
        partner_dtype = next((dtype for dtype in dtypes if dtype != "bool"), "bool")
        partner = torch.empty(1, dtype=torch_dtype(partner_dtype))
        if not isinstance(value, Ref):
            return self._builder.add_constant(torch.tensor(value, dtype=torch.result_type(partner, value)))
        dtype = torch.result_type(partner, _ZEROS[self._graph.scalars[value.name].kind])
        tensor = self._builder.add(Tensor(dtype=dtype_of(dtype), shape=(), dim_order=()))
        self._builder.emit(KernelCall("aten::scalar_tensor", "out", (self._scope[value.name], tensor, tensor)), node)
        return tensor

    def _arguments(self, node: Node) -> list[int]:
        return [self._argument(value, node) for _, value in node.arguments]

    def _argument(self, value: Any, node: Node, schema_type: str = "") -> int:
        """`schema_type` is as torch prints it, such as "Optional[float]"."""
        if isinstance(value, Ref):
            return self._scope[value.name]
        if isinstance(value, Constant):
            return self._builder.add(BY_NAME[value.name].code if value.kind == "dtype" else None)
        if isinstance(value, list):
            return self._builder.add(self._list(value, node, schema_type))
        if value is not None and type(value) not in (int, float, bool, str):
            cause = f"{node.target} takes {value!r}, which a program cannot hold"
            raise ExportError(self._builder.method.name, cause, "Pass it as a tensor.")
        if type(value) is int and schema_type in ("float", "Optional[float]"):
            return self._builder.add(float(value))
        return self._builder.add(value)

    def _list(self, values: list[Any], node: Node, schema_type: str) -> ValueList | LiteralList:
        if "float" in schema_type:
            return LiteralList("floats", tuple(values))
        if "bool" in schema_type:
            return LiteralList("bools", tuple(values))
        items = tuple(NO_VALUE if value is None else self._argument(value, node) for value in values)
        if "[Optional[Tensor" in schema_type:
            return ValueList("optional_tensors", items)
        return ValueList("tensors" if "Tensor" in schema_type else "ints", items)

    def _cond(self, node: Node) -> None:
        """Each branch has a jump over it: the first is taken if the condition is false, the second always."""
        builder = self._builder
        instructions = builder.method.instructions
        predicate, if_true, if_false, operand_list = (value for _, value in node.arguments)
        operands = [self._argument(value, node) for value in operand_list]
        outputs = [self._define(name) for name in node.outputs]
        condition = self._argument(predicate, node)
        false = builder.add(False)

        # A jump's destination is filled in once the branch behind it is there.
        over_true = builder.emit(JumpIfFalse(condition, destination=0), node)
        _Emitter(builder, if_true).branch(operands, outputs, node)
        over_false = builder.emit(JumpIfFalse(false, destination=0), node)
        instructions[over_true] = JumpIfFalse(condition, destination=len(instructions))
        _Emitter(builder, if_false).branch(operands, outputs, node)
        instructions[over_false] = JumpIfFalse(false, destination=len(instructions))
