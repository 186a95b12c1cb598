"""A script that shows a part's failure with torch and ExecuTorch alone, to send upstream."""

import io
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import torch
from torch.fx import GraphModule

SCRIPT = "reproducer.py"
TENSORS = "reproducer.pt"

_TEMPLATE = """\
# With executorch {executorch} and torch {torch}: {reason!r}
from math import inf, nan
from pathlib import Path

import torch
import torchao  # It defines the quantization operators.
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.runtime import Runtime
from torch import device
from torch.export import Dim


class Part(torch.nn.Module):
    def __init__(self, weights):
        super().__init__()
        for name, tensor in weights.items():
            store = self.register_parameter if isinstance(tensor, torch.nn.Parameter) else self.register_buffer
            store(name, tensor)

{forward}


def lower(saved):
    exported = torch.export.export(Part(saved["weights"]), saved["example"], dynamic_shapes={dynamic_shapes})
    config = exir.EdgeCompileConfig(_check_ir_validity={checks_ir})
    return exir.to_edge_transform_and_lower(exported, partitioner={partitioner}, compile_config=config).to_executorch()


if __name__ == "__main__":
    saved = torch.load(Path(__file__).with_name({tensors!r}))
    program = Runtime.get().load_program(lower(saved).buffer)
    outputs = program.load_method("forward").execute(saved["inputs"])
    torch.testing.assert_close(outputs, list(Part(saved["weights"])(*saved["inputs"])), atol=1e-3, rtol=1e-3)
"""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A recipe is code that a script cannot hold, so the plain ones are tried in its place."""

    to_xnnpack: bool
    checks_ir: bool


PLAIN_SETTINGS = [Settings(to_xnnpack=xnnpack, checks_ir=ir) for ir in (True, False) for xnnpack in (True, False)]


@dataclass(frozen=True, kw_only=True)
class Reproducer:
    script: str
    tensors: bytes

    def lower(self) -> Any:
        """Lower the part by running the script's own `lower`."""
        names: dict[str, Any] = {"__name__": "reproducer"}
        exec(self.script, names)
        return names["lower"](torch.load(io.BytesIO(self.tensors)))


def make_reproducer(
    module: GraphModule,
    example: Sequence[Any],
    inputs: Sequence[Any],
    bounds: Sequence[dict[int, tuple[int, int]]],
    settings: Settings,
    reason: str,
) -> Reproducer:
    dims = [
        "{" + ", ".join(f"{axis}: Dim.AUTO(min={low}, max={high})" for axis, (low, high) in of_input.items()) + "}"
        for of_input in bounds
    ]
    lines = module.code.strip().splitlines()
    script = _TEMPLATE.format(
        executorch=version("executorch"),
        torch=torch.__version__,
        reason=reason,
        forward=textwrap.indent("\n".join(line.partition(";  ")[0] for line in lines), "    "),
        dynamic_shapes=f"[{', '.join(dims)}]" if any(bounds) else None,
        checks_ir=settings.checks_ir,
        partitioner="[XnnpackPartitioner()]" if settings.to_xnnpack else [],
        tensors=TENSORS,
    )
    file = io.BytesIO()
    weights = dict(module.named_parameters(remove_duplicate=False)) | dict(module.named_buffers(remove_duplicate=False))
    torch.save({"weights": weights, "example": tuple(example), "inputs": tuple(inputs)}, file)
    return Reproducer(script=script, tensors=file.getvalue())
