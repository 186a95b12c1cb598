"""From scheduled nodes to a method: values, instructions, a memory plan, and the maps for the record."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from etscope.errors import ExportError
from etscope.etrecord.graph import Constant, Graph, Node, Ref
from etscope.etrecord.record import DelegateMap, MethodMap
from etscope.export.operators import out_overload, with_scalar_operand
from etscope.export.partitioning import Partition
from etscope.program.dataflow import VIEW
from etscope.program.lifetimes import lifetimes, pack
from etscope.program.model import (
    Delegate,
    DelegateCall,
    Instruction,
    JumpIfFalse,
    KernelCall,
    LiteralList,
    Method,
    Move,
    Placement,
    Tensor,
    Value,
    ValueList,
)
from etscope.tensors.dtypes import BY_NAME
from etscope.tensors.torch_bridge import from_torch, torch_dtype

_SCALAR_OF_TENSOR = {"sym_size": "int", "sym_numel": "", "_local_scalar_dense": ""}
_Scope = dict[str, int]


class Emitter:
    def __init__(
        self, name: str, graph: Graph, tensors: Mapping[str, torch.Tensor], work: Sequence[Node | Partition]
    ) -> None:
        self.method, self.maps = Method(name), MethodMap()
        self._views: set[int] = set()
        self._state: dict[int, memoryview] = {}
        scope = self._inputs(graph, tensors, work)
        self._body(graph, work, scope)
        self._outputs(graph, scope)
        self._plan_memory()

    def _add(self, value: Value) -> int:
        self.method.values.append(value)
        return len(self.method.values) - 1

    def _emit(self, instruction: Instruction, node: Node | None = None) -> int:
        number = len(self.method.instructions)
        self.method.instructions.append(instruction)
        if node and node.handle is not None:
            self.maps.handles[number] = (node.handle,)
        return number

    def _define(self, graph: Graph, name: str) -> int:
        if name not in graph.types:
            return self._add({"int": 0, "bool": False, "float": 0.0}.get(graph.scalars.get(name, ("",))[0]))
        kind = graph.types[name]
        if kind.dtype not in BY_NAME:
            raise ExportError(
                self.method.name, f"{name} is of type {kind.dtype}, which a program cannot hold", "Use another dtype."
            )
        return self._add(Tensor(BY_NAME[kind.dtype], kind.shape, tuple(range(len(kind.shape))), kind.dynamic))

    def _constant(self, tensor: torch.Tensor, name: str = "") -> int:
        data = from_torch(tensor)
        return self._add(
            Tensor(
                data.dtype,
                data.shape,
                tuple(range(tensor.dim())),
                data=data.data if tensor.numel() else None,
                name=name,
            )
        )

    def _inputs(self, graph: Graph, tensors: Mapping[str, torch.Tensor], work: Sequence[Node | Partition]) -> _Scope:
        used, scope = {name for item in work for name in item.inputs} | set(graph.output_names), {}
        for name, target in graph.weights.items():
            if name not in graph.constants:
                scope[name] = self._define(graph, name)
                self._state[scope[name]] = from_torch(tensors[target].clone()).data
                self._tensor(scope[name]).name = target
            elif name in used:
                scope[name] = self._constant(tensors[target], target)
        for port in graph.inputs:
            if port.kind == "user_input":
                index = self._define(graph, port.value.name) if isinstance(port.value, Ref) else self._add(port.value)
                scope[port.value.name if isinstance(port.value, Ref) else ""] = index
                self.method.inputs += (index,)
        return scope

    def _outputs(self, graph: Graph, scope: _Scope) -> None:
        names = {target: name for name, target in graph.weights.items()}
        targets = {
            port.target: scope[names.get(port.target, port.target) if port.kind == "buffer_mutation" else port.target]
            for port in graph.outputs
            if port.target
        }
        sources = []
        for port in graph.outputs:
            index = scope[port.value.name] if isinstance(port.value, Ref) else self._add(port.value)
            if index in targets.values():  # Its old contents are wanted, and are about to be overwritten.
                index = self._copy(index, self._define(graph, port.value.name))
            sources.append(index)
        for port, index in zip(graph.outputs, sources, strict=True):
            if port.target:
                target = targets[port.target]
                self._emit(
                    KernelCall("aten::copy_", "", (target, index, self._add(False), target)),
                    graph.producers.get(port.value.name),
                )
            if port.kind != "buffer_mutation":
                self.method.outputs += (index,)

    def _copy(self, source: int, target: int, node: Node | None = None) -> int:
        if isinstance(self.method.values[target], Tensor):
            self._emit(KernelCall("aten::alias_copy", "out", (source, target, target)), node)
        else:
            self._emit(Move(source, target))
        return target

    def _body(self, graph: Graph, work: Sequence[Node | Partition], scope: _Scope) -> None:
        results = set(graph.output_names)
        for item in work:
            if isinstance(item, Partition):
                self._delegate(graph, item, scope)
            elif item.target == "higher_order.cond":
                self._cond(graph, item, scope)
            elif item.target.startswith("higher_order."):
                where = f" at {item.source}" if item.source else ""
                raise ExportError(
                    self.method.name,
                    f"{item.op}{where} cannot be exported",
                    "Of control flow, only torch.cond can; unroll it, or export with ExecuTorch.",
                )
            elif item.outputs[0] in graph.scalars and (item.op in _SCALAR_OF_TENSOR or item.target.count(".") == 1):
                self._scalar(graph, item, scope)
            elif (
                item.target == "aten.view_copy.default"
                and item.outputs[0] not in results
                and self._can_view(scope[item.inputs[0]])
            ):
                arguments = [self._argument(value, scope) for _, value in item.arguments]
                scope[item.outputs[0]] = self._define(graph, item.outputs[0])
                self._views.add(scope[item.outputs[0]])
                self._emit(KernelCall(VIEW, "default", (*arguments, scope[item.outputs[0]])), item)
            else:
                self._operator(graph, item, scope)

    def _can_view(self, index: int) -> bool:
        return index not in self._state and self._tensor(index).type.numel > 0

    def _tensor(self, index: int) -> Tensor:
        tensor = self.method.values[index]
        assert isinstance(tensor, Tensor)
        return tensor

    def _scalar(self, graph: Graph, node: Node, scope: _Scope) -> None:
        arguments = [self._argument(value, scope) for _, value in node.arguments]
        result = scope[node.outputs[0]] = self._define(graph, node.outputs[0])
        name, overload = (
            (f"aten::{node.op}", _SCALAR_OF_TENSOR[node.op])
            if node.op in _SCALAR_OF_TENSOR
            else (f"executorch_prim::{node.op}", "Scalar")
        )
        self._emit(KernelCall(name, overload, (*arguments, result)), node)

    def _operator(self, graph: Graph, node: Node, scope: _Scope) -> None:
        operator = with_scalar_operand(node, graph)
        variant = out_overload(operator)
        overload, parameters = variant or (operator._schema.overload_name, operator._schema.arguments)
        given, arguments = dict(node.arguments), []
        for parameter in parameters:
            value, kind = given.get(parameter.name, parameter.default_value), str(parameter.type)
            if kind == "Tensor" and not (isinstance(value, Ref) and value.name in graph.types):
                arguments.append(self._scalar_as_tensor(graph, node, value, scope))
            else:
                arguments.append(
                    self._argument(None if parameter.name == "memory_format" else value, scope, kind, node)
                )
        outputs = [self._define(graph, name) for name in node.outputs]
        scope.update(zip(node.outputs, outputs, strict=True))
        returns_list = any(str(each.type) == "List[Tensor]" for each in operator._schema.returns)
        returned = self._add(ValueList("tensors", tuple(outputs))) if returns_list or len(outputs) > 1 else outputs[0]
        outs = [] if variant is None else [returned] if returns_list else outputs
        self._emit(KernelCall(operator._schema.name, overload, (*arguments, *outs, returned)), node)

    def _scalar_as_tensor(self, graph: Graph, node: Node, value: Any, scope: _Scope) -> int:
        """Torch wraps a number that is given for a tensor, without letting it widen the result."""
        partner = next(
            (
                graph.types[name]
                for name in (*node.inputs, *node.outputs)
                if name in graph.types and graph.types[name].dtype != "bool"
            ),
            None,
        )
        example = (
            {"int": 0, "bool": False, "float": 0.0}[graph.scalars[value.name][0]] if isinstance(value, Ref) else value
        )
        dtype = torch.result_type(torch.empty(1, dtype=torch_dtype(partner.dtype if partner else "bool")), example)
        if not isinstance(value, Ref):
            return self._constant(torch.tensor(value, dtype=dtype))
        tensor = self._add(Tensor(from_torch(torch.empty(0, dtype=dtype)).dtype, (), ()))
        self._emit(KernelCall("aten::scalar_tensor", "out", (scope[value.name], tensor, tensor)), node)
        return tensor

    def _argument(self, value: Any, scope: _Scope, kind: str = "List[int]", node: Node | None = None) -> int:
        if isinstance(value, Ref):
            return scope[value.name]
        if isinstance(value, Constant):
            return self._add(BY_NAME[value.name].code if value.kind == "dtype" else None)
        if not isinstance(value, list):
            if value is not None and type(value) not in (int, float, bool, str):
                raise ExportError(
                    self.method.name,
                    f"{node.target if node else 'a node'} takes {value!r}, which a program cannot hold",
                    "Pass it as a tensor.",
                )
            return self._add(float(value) if type(value) is int and kind in ("float", "Optional[float]") else value)
        if "float" in kind or "bool" in kind:
            return self._add(LiteralList("floats" if "float" in kind else "bools", tuple(value)))
        items = tuple(-1 if item is None else self._argument(item, scope) for item in value)
        return self._add(
            ValueList(
                "optional_tensors" if "[Optional[Tensor" in kind else "tensors" if "Tensor" in kind else "ints", items
            )
        )

    def _cond(self, graph: Graph, node: Node, scope: _Scope) -> None:
        condition, if_true, if_false, operands = (value for _, value in node.arguments)
        given = [self._argument(value, scope) for value in operands]
        outputs = [self._define(graph, name) for name in node.outputs]
        scope.update(zip(node.outputs, outputs, strict=True))
        # Each branch has a jump over it: the first is taken if the condition is false, the second always.
        jumps, tests = [], (self._argument(condition, scope), self._add(False))
        for branch, test in zip((if_true, if_false), tests, strict=True):
            jumps.append(self._emit(JumpIfFalse(test, 0), node))
            inner = {
                port.value.name: index
                for port, index in zip(branch.inputs, given, strict=True)
                if isinstance(port.value, Ref)
            }
            self._body(branch, branch.nodes, inner)
            for port, output in zip(branch.outputs, outputs, strict=True):
                self._copy(self._argument(port.value, inner), output, node)
        instructions = self.method.instructions
        for at, test, destination in zip(jumps, tests, (jumps[1] + 1, len(instructions)), strict=True):
            instructions[at] = JumpIfFalse(test, destination)

    def _delegate(self, graph: Graph, partition: Partition, scope: _Scope) -> None:
        inputs = [scope[name] for name in partition.inputs]
        scope.update((name, self._define(graph, name)) for name in partition.outputs)
        specs = {key: str(value).encode() for key, value in partition.options.items()}
        self.method.delegates.append(Delegate(partition.backend, memoryview(partition.compiled.payload), specs))
        number = self._emit(
            DelegateCall(len(self.method.delegates) - 1, (*inputs, *(scope[name] for name in partition.outputs)))
        )
        self.maps.handles[number] = tuple(node.handle for node in partition.nodes if node.handle is not None)
        self.maps.delegates[number] = DelegateMap(
            partition.backend, {str(key): tuple(handles) for key, handles in partition.compiled.handles.items()}
        )
        self.maps.output_counts[number] = len(partition.outputs)

    def _plan_memory(self) -> None:
        lives = {index: life for index, life in lifetimes(self.method).items() if index not in self._views}
        for index in self._state.keys() & lives.keys():
            lives[index].first, lives[index].last = 0, len(self.method.instructions)
            self._tensor(index).data = self._state[index]
        offsets, size = pack([self._tensor(index).type.nbytes for index in lives], list(lives.values()))
        for index, offset in zip(lives, offsets, strict=True):
            self._tensor(index).placement = Placement(1, offset)
        self.method.arena_sizes = (0, size)
