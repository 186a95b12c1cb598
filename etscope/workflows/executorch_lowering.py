"""Lower a model with ExecuTorch's own exporter."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from etscope.errors import ExportError, UsageError
from etscope.targets.executorch_adapter import import_executorch, quietly


def lower_with_executorch(folder: Path, exported: Mapping[str, Any], backends: Sequence[Any]) -> None:
    """Write the program and, where ExecuTorch can make one, the record."""
    if unknown := [each for each in backends if each != "xnnpack"]:
        raise UsageError(
            "backends",
            f"ExecuTorch's runtime has no backend {unknown[0]}",
            "Use xnnpack or none there, or use --runtime reference.",
        )
    exir = import_executorch("exir")
    partitioners = [
        import_executorch("backends.xnnpack.partition.xnnpack_partitioner").XnnpackPartitioner() for _ in backends
    ]
    keep_initial_state = import_executorch("exir.passes.init_mutable_pass").InitializedMutableBufferPass([""])
    has_branches = any(str(node.target) == "cond" for each in exported.values() for node in each.graph.nodes)
    with quietly(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            program = exir.to_edge_transform_and_lower(
                dict(exported),
                partitioner=partitioners,
                compile_config=exir.EdgeCompileConfig(_check_ir_validity=False),
                generate_etrecord=not has_branches,  # It cannot save a record of torch.cond.
            ).to_executorch(exir.ExecutorchBackendConfig(passes=[keep_initial_state]))
        except Exception as error:
            reason = (str(error).strip().splitlines() or [""])[0]
            raise ExportError(
                "executorch",
                f"lowering failed: {type(error).__name__}: {reason}",
                "Try --runtime reference, or --backend none.",
            ) from error
        with open(folder / "model.pte", "wb") as file:
            program.write_to_file(file)
        if not has_branches:
            record = program.get_etrecord()
            record.exported_program = None  # Only the edge graph is used, and this would store the weights again.
            record.save(folder / "model.etrecord")
