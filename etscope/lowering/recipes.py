"""A recipe turns exported programs into ExecuTorch's program manager. This is etscope's own."""

from collections.abc import Callable
from contextlib import nullcontext
from importlib import import_module
from typing import Any

import torch
from torch.export import ExportedProgram

from .programs import operator_name

Recipe = Callable[[dict[str, ExportedProgram]], Any]


class DefaultRecipe:
    """ExecuTorch's default export, with a further setting only where the program needs it.

    Attributes:
        nonzero_buffers: The buffers whose initial values the last program stores, and a default export would drop.
        fuses_embeddings: Whether the last program needed `do_quant_fusion_and_const_prop`.
    """

    def __init__(self, *, to_xnnpack: bool = True, checks_ir: bool = True) -> None:
        self._to_xnnpack = to_xnnpack
        self._checks_ir = checks_ir
        self.nonzero_buffers: list[str] = []
        self.fuses_embeddings = False

    def __call__(self, programs: dict[str, ExportedProgram]) -> Any:
        from executorch import exir
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
        from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

        edge = exir.to_edge_transform_and_lower(
            programs,
            partitioner=[XnnpackPartitioner()] if self._to_xnnpack else [],
            compile_config=exir.EdgeCompileConfig(_check_ir_validity=self._checks_ir),
        )
        graphs = [edge.exported_program(name) for name in programs]
        self.nonzero_buffers = [name for graph in graphs for name in _buffers_that_start_nonzero(graph)]
        if any(map(_has_quantizing_kernel, graphs)):
            import_module("executorch.kernels.quantized")  # This registers their out variants.
        # Fuse only where it is needed, since that also folds constants, which a default export leaves to run.
        self.fuses_embeddings = any(map(_has_quantized_embedding, graphs))
        config = exir.ExecutorchBackendConfig(
            passes=[InitializedMutableBufferPass([""])], do_quant_fusion_and_const_prop=self.fuses_embeddings
        )
        # Turn gradients off only where it is needed, since the program records which tensors have them.
        with torch.no_grad() if any(map(_writes_back, graphs)) else nullcontext():
            return edge.to_executorch(config)


def _writes_back(graph: Any) -> bool:
    """With gradients on, ExecuTorch refuses to copy a layer's result into a buffer, such as a KV cache, or an input."""
    return bool(graph.graph_signature.buffers_to_mutate or graph.graph_signature.user_inputs_to_mutate)


def _buffers_that_start_nonzero(graph: Any) -> list[str]:
    stored = graph.state_dict | graph.constants
    return [name for name in graph.graph_signature.buffers_to_mutate.values() if stored[name].any()]


def _has_quantizing_kernel(graph: Any) -> bool:
    return any(operator_name(node).startswith("quantized_decomposed::") for node in graph.graph.nodes)


def _has_quantized_embedding(graph: Any) -> bool:
    tables = (node.args[0] for node in graph.graph.nodes if operator_name(node) == "aten::embedding")
    return any(operator_name(table) == "torchao::dequantize_affine" for table in tables)
