"""Notes on where the export here differs from the one that the user would make."""

from collections.abc import Iterable, Sequence

import torch

from etscope.program.model import Program, Tensor
from etscope.program.state import mutable_buffers
from etscope.runtime.signature import flatten
from etscope.support.caller import hint
from etscope.support.wording import listed
from etscope.targets.capturing import Step


def initial_value_notes(names: Iterable[str]) -> list[str]:
    """`names` are those of the mutable buffers that do not start as zeros."""
    buffers = listed(names)
    if not buffers:
        return []
    return [
        f"This program stores the initial value of {buffers}, which is not zero. ExecuTorch's default export drops "
        "it, and gives other results: export with "
        'ExecutorchBackendConfig(passes=[InitializedMutableBufferPass([""])]).'
    ]


def buffers_that_start_nonzero(program: Program) -> list[str]:
    """List the mutable buffers that do not start as zeros, in a program that names its buffers."""
    buffers = (buffer for method in program.methods.values() for buffer in mutable_buffers(method))
    stored = ((buffer.name, buffer.tensor.data) for buffer in buffers)
    return [name for name, data in stored if name and data is not None and any(data)]


def layout_notes(steps: Sequence[Step], program: Program) -> list[str]:
    """Note each input that the program does not take in the layout that it was given in."""
    notes = []
    for step in steps:
        method = program.methods[step.method]
        for position, (index, given) in enumerate(zip(method.inputs, flatten(step.inputs), strict=False)):
            planned = method.values[index]
            if isinstance(planned, Tensor) and isinstance(given, torch.Tensor):
                notes += _layout_note(f"Input {position} of {method.name}", given, planned, method.is_from_etscope)
    return notes


def _layout_note(name: str, given: torch.Tensor, planned: Tensor, is_from_etscope: bool) -> list[str]:
    if given.dim() != len(planned.dim_order) or given.permute(planned.dim_order).is_contiguous():
        return []
    described = f"{name} has the strides {list(given.stride())}"
    if is_from_etscope:
        elsewhere = hint(" To see what its layout does on ExecuTorch, use {runtime=executorch}.")
        return [f"{described}, and was made contiguous, as every tensor is in etscope's own export.{elsewhere}"]
    return [
        f"{described}, and was copied into the dense layout that the program takes, with its dimensions in the order "
        f"{list(planned.dim_order)}. An application must do that too: ExecuTorch reads an input's bytes as they lie."
    ]
