"""Lower a model with ExecuTorch's own exporter."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from etscope.capture import names
from etscope.errors import ExportError, UsageError
from etscope.files import atomic
from etscope.support.caller import hint, option
from etscope.targets.executorch_imports import import_executorch, quietly


def lower_with_executorch(folder: Path, exported: Mapping[str, Any], backends: Sequence[Any]) -> None:
    """Write the program and, where ExecuTorch can make one, the record."""
    if unknown := [each for each in backends if each != "xnnpack"]:
        remedy = "Use xnnpack or none there" + hint(", or use {runtime=reference}.", ".")
        name = getattr(unknown[0], "name", unknown[0])
        raise UsageError(option("backends"), f"ExecuTorch's runtime has no backend {name}", remedy)
    # It cannot save a record of torch.cond.
    has_record = not any(str(node.target) == "cond" for each in exported.values() for node in each.graph.nodes)
    with quietly(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = _lower(exported, to_xnnpack=bool(backends), has_record=has_record)
        with atomic.replacing(folder / names.PROGRAM) as file:
            program.write_to_file(file)
        if has_record:
            record = program.get_etrecord()
            record.exported_program = None  # Only the edge graph is used, and this would store the weights again.
            with atomic.writing_to(folder):
                record.save(folder / names.RECORD)


def _lower(exported: Mapping[str, Any], *, to_xnnpack: bool, has_record: bool) -> Any:
    exir = import_executorch("exir")
    partitioners = []
    if to_xnnpack:
        partitioners.append(import_executorch("backends.xnnpack.partition.xnnpack_partitioner").XnnpackPartitioner())
    keep_initial_state = import_executorch("exir.passes.init_mutable_pass").InitializedMutableBufferPass([""])
    try:
        edge = exir.to_edge_transform_and_lower(
            dict(exported),
            partitioner=partitioners,
            compile_config=exir.EdgeCompileConfig(_check_ir_validity=False),
            generate_etrecord=has_record,
        )
        return edge.to_executorch(exir.ExecutorchBackendConfig(passes=[keep_initial_state]))
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        remedy = hint("Try {runtime=reference}, or no backend.")
        raise ExportError("executorch", f"lowering failed: {type(error).__name__}: {reason}", remedy) from error
