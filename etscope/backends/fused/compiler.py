"""Compile chains of pointwise nodes with torch.compile, for the inductor fuser."""

import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from etscope.backends.fused import steps
from etscope.backends.fused.payload import FusedStep
from etscope.errors import ExecutionError
from etscope.etrecord.graph import Node, Ref
from etscope.runtime.graph_runner import NodeFunction
from etscope.tensors.data import TensorType
from etscope.tensors.torch_bridge import torch_dtype

_USUAL_COMPILERS = ("g++", "clang++", "cl")


class Compiler:
    """Compiles each distinct chain once."""

    def __init__(self, types: Mapping[str, TensorType]) -> None:
        _require_cpp_compiler()
        self._types = types
        self._compiled: dict[str, Callable[..., Any]] = {}

    def compile(self, step: FusedStep) -> NodeFunction:
        results = [node.outputs[0] for node in step.nodes]
        inputs = [name for name in dict.fromkeys(step.reads) if name not in results]
        if any(name not in self._types for name in inputs):  # A size would be compiled in as a constant.
            return steps.general(step)
        types = [self._types[name] for name in inputs]
        # With its values renamed by position, a chain reads the same as every other like it.
        names = {name: f"v{number}" for number, name in enumerate([*inputs, *results])}
        nodes = [_renamed(node, names) for node in step.nodes]
        calls = [(node.target, node.arguments) for node in nodes]
        key = repr((calls, [(tensor.shape, tensor.dtype) for tensor in types]))
        if key not in self._compiled:
            self._compiled[key] = _compiled(replace(step, nodes=nodes), [names[name] for name in inputs], types)
        function = self._compiled[key]
        return lambda values: (function(*[values[name] for name in inputs]),)


def _require_cpp_compiler() -> None:
    installed = [name for name in _USUAL_COMPILERS if shutil.which(name)]
    compiler = os.environ.get("CXX") or (installed or _USUAL_COMPILERS)[0]
    if not shutil.which(compiler):
        cause = f"the inductor fuser needs a C++ compiler, and {compiler} was not found"
        raise ExecutionError("backend fused", cause, "Install one or set CXX, or lower with fuser=fold.")


def _renamed(node: Node, names: Mapping[str, str]) -> Node:
    arguments = [(key, Ref(names[value.name]) if isinstance(value, Ref) else value) for key, value in node.arguments]
    return replace(node, arguments=arguments, outputs=(names[node.outputs[0]],))


def _compiled(step: FusedStep, inputs: list[str], types: list[TensorType]) -> Callable[..., Any]:
    from torch.fx.experimental.proxy_tensor import make_fx

    run_step = steps.general(step)

    def eager(*tensors: torch.Tensor) -> torch.Tensor:
        return run_step(dict(zip(inputs, tensors, strict=True)))[0]

    examples = [torch.ones(tensor.shape, dtype=torch_dtype(tensor.dtype)) for tensor in types]
    traced = make_fx(eager, tracing_mode="symbolic")(*examples)
    function = torch.compile(traced, dynamic=any(tensor.dynamic for tensor in types))
    function(*examples)  # The first call compiles, which must not count towards the first run.
    return function
