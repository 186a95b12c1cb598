"""One exported model, and one use of it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from benchmarks.verdicts.architectures import Architecture
from benchmarks.verdicts.recipes import Recipe


@dataclass(frozen=True)
class Export:
    recipe: Recipe
    model: Architecture
    methods: dict[str, nn.Module]  # In the recipe's format: what was exported, and what eager runs.
    example: dict[str, tuple]
    program: bytes
    record: Path


@dataclass(frozen=True)
class Trial:
    """How a session differs from a healthy one. The record is always the healthy export's."""

    fault: str | None = None
    cause: str | None = None  # In etscope's words, or `application`, for which it should name none.
    layer: str | None = None
    program: bytes | None = None  # Runs, and is in the folder, instead of the export's.
    device_program: bytes | None = None  # Runs, while the folder has the export's: a device that computes wrongly.
    feed: Callable | None = None  # From the saved calls to those that the device gets.
    restarts: bool = False  # The saved outputs come from a program that is loaded anew for each call.
    spoil: Callable | None = None  # Changes the outputs of all calls, in place.
    spoils_trace: bool = False  # The trace's copies of those outputs change too.
    traces_one_method: bool = False  # The folder has only the first method's runs; the label is that of all.
