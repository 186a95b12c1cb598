"""Lower a model with ExecuTorch's own exporter."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from etscope.capture import names
from etscope.errors import ExportError, UsageError
from etscope.etrecord.layers import Layer
from etscope.etrecord.module_paths import ModulePaths
from etscope.etrecord.provenance import source_of
from etscope.files import atomic
from etscope.support.caller import hint, option
from etscope.support.wording import listed
from etscope.targets.executorch.imports import import_executorch, quietly
from etscope.workflows.export_notes import initial_value_notes
from etscope.workflows.refusals import recording_refusals

_NO_KERNEL = "Missing out variants"
_FUSED = (
    "The quantized embeddings were lowered with ExecutorchBackendConfig(do_quant_fusion_and_const_prop=True). "
    "Your own export needs that too."
)


def lower_with_executorch(folder: Path, exported: Mapping[str, Any], backends: Sequence[Any]) -> list[str]:
    """Write the program and, where ExecuTorch can make one, the record. Returns notes on what was not the default."""
    if unknown := [each for each in backends if each != "xnnpack"]:
        remedy = "Use xnnpack or none there" + hint(", or use {runtime=reference}.", ".")
        name = getattr(unknown[0], "name", unknown[0])
        raise UsageError(option("backends"), f"ExecuTorch's runtime has no backend {name}", remedy)
    # It cannot save a record of torch.cond.
    has_record = not any(str(node.target) == "cond" for each in exported.values() for node in each.graph.nodes)
    with quietly(), warnings.catch_warnings(), recording_refusals():
        warnings.simplefilter("ignore")
        program, notes = _lower(exported, to_xnnpack=bool(backends), has_record=has_record)
        with atomic.replacing(folder / names.PROGRAM) as file:
            program.write_to_file(file)
        if has_record:
            record = program.get_etrecord()
            record.exported_program = None  # Only the edge graph is used, and this would store the weights again.
            with atomic.writing_to(folder):
                record.save(folder / names.RECORD)
    return notes


def _lower(exported: Mapping[str, Any], *, to_xnnpack: bool, has_record: bool) -> tuple[Any, list[str]]:
    exir = import_executorch("exir")
    partitioners = []
    if to_xnnpack:
        partitioners.append(import_executorch("backends.xnnpack.partition.xnnpack_partitioner").XnnpackPartitioner())
    keep_initial_state = import_executorch("exir.passes.init_mutable_pass").InitializedMutableBufferPass([""])
    graphs: list[Any] = []
    try:
        edge = exir.to_edge_transform_and_lower(
            dict(exported),
            partitioner=partitioners,
            compile_config=exir.EdgeCompileConfig(_check_ir_validity=False),
            generate_etrecord=has_record,
        )
        graphs = [edge.exported_program(name) for name in exported]
        notes = initial_value_notes(name for graph in graphs for name in _buffers_that_start_nonzero(graph))
        if any(map(_has_quantizing_kernel, graphs)):
            import_executorch("kernels.quantized")  # This registers their out variants.
        # Only where it is needed, since it also folds constants, which a default export leaves to run.
        fuses = any(map(_has_quantized_embedding, graphs))
        if fuses:
            notes.append(_FUSED)
        config = exir.ExecutorchBackendConfig(passes=[keep_initial_state], do_quant_fusion_and_const_prop=fuses)
        # Only there too, since the program records which tensors have gradients.
        with torch.no_grad() if any(map(_writes_back, graphs)) else nullcontext():
            return edge.to_executorch(config), notes
    except Exception as error:
        raise _failure(error, graphs, to_xnnpack=to_xnnpack) from error


def _writes_back(graph: Any) -> bool:
    """With gradients on, ExecuTorch refuses to copy a layer's result into a buffer, such as a KV cache, or an input."""
    return bool(graph.graph_signature.buffers_to_mutate or graph.graph_signature.user_inputs_to_mutate)


def _buffers_that_start_nonzero(graph: Any) -> list[str]:
    stored = graph.state_dict | graph.constants
    return [name for name in graph.graph_signature.buffers_to_mutate.values() if stored[name].any()]


def _has_quantizing_kernel(graph: Any) -> bool:
    return any(str(_operator_of(node)).startswith("quantized_decomposed::") for node in graph.graph.nodes)


def _has_quantized_embedding(graph: Any) -> bool:
    tables = (node.args[0] for node in graph.graph.nodes if _operator_of(node) == "aten::embedding")
    return any(_operator_of(table) == "torchao::dequantize_affine" for table in tables)


def _operator_of(node: Any) -> str | None:
    """`aten::add`, for a call of one of torch's operators or of ExecuTorch's twin of it."""
    name = getattr(node.target, "name", None)
    return name().partition(".")[0] if callable(name) else None


def _failure(error: Exception, graphs: list[Any], *, to_xnnpack: bool) -> ExportError:
    reason = str(error).strip().partition("\n")[0]
    if not reason.startswith(_NO_KERNEL):
        remedy = hint("Try {runtime=reference}, or no backend.")
        if isinstance(error, OSError):
            remedy = "ExecuTorch lowers through temporary files: free some space, or set TMPDIR to another folder."
        return ExportError("executorch", f"lowering failed: {type(error).__name__}: {reason}", remedy)
    operators = sorted(re.findall(r"\w+::\w+", reason))
    cause = f"it has no kernels (out variants) for {', '.join(_with_layers(each, graphs) for each in operators)}"
    remedy = "Rewrite those layers with other ops, or register the kernels."
    if not to_xnnpack:
        remedy += hint(" XNNPACK may take them: use {backends=xnnpack}.")
    return ExportError("executorch", cause, remedy)


def _with_layers(operator: str, graphs: list[Any]) -> str:
    where = listed(filter(None, (layer for graph in graphs for layer in _layers_with(operator, graph))))
    return f"{operator} [in {where}]" if where else operator


def _layers_with(operator: str, graph: Any) -> Iterator[str]:
    paths = ModulePaths.of_exported(graph)
    for node in graph.graph.nodes:
        if _operator_of(node) == operator:
            yield Layer(module=paths.module_of(node), source=source_of(node.meta.get("stack_trace") or "")).in_words()
