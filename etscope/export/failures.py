"""A failure of `torch.export`, or of a graph before any lowering, as one line."""

import functools
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from etscope.errors import ExportError
from etscope.etrecord.layers import Layer
from etscope.etrecord.provenance import source_of
from etscope.files.streams import STDERR, captured, to_stderr
from etscope.lowering.failures import ExportFailure, NodeOrigin, describe

_OURS = tuple(str(Path(__file__).parents[1] / folder) for folder in ("export", "lowering", "workflows"))


def layer_of(origin: NodeOrigin) -> Layer:
    paths = [path for path, _ in origin.modules.values()]
    return Layer(module=paths[-1] if paths else None, source=source_of(origin.stack_trace))


def early_failure(subject: str, doing: str, failure: ExportFailure) -> ExportError:
    if node := failure.node:
        cause = f"{doing} failed at the {node.operator} in {layer_of(node).in_words() or 'the model'}: {failure.reason}"
        return ExportError(subject, cause, "If a quantizer made that graph, leave that layer in float, or rewrite it.")
    place = place_in_model(failure.stack_trace)
    if place and failure.is_os_error:  # It is about a file of the model's, and not one that is being written.
        cause = f"the model failed at {place}: {failure.reason}"
        return ExportError(subject, cause, "Fix that, and check that it runs by itself.")
    remedy = "Check that the model runs on these inputs and that torch.export.export accepts it."
    return ExportError(subject, f"{doing} failed{f' at {place}' if place else ''}: {failure.reason}", remedy)


@contextmanager
def explaining(subject: str, doing: str) -> Iterator[None]:
    """Turn a failure into one line, and hide the graph that torch prints and logs with it. Other output passes on."""
    try:
        with captured(STDERR) as logged, redirect_stderr(StringIO()) as printed:
            yield
            output = logged() + printed.getvalue()
    except ExportError:
        raise
    except Exception as error:
        raise early_failure(subject, doing, describe(error)) from error
    if output:
        to_stderr(output)


@contextmanager
def explaining_exports() -> Iterator[None]:
    """Explain failures of the user's own calls of `torch.export.export`."""
    export = torch.export.export

    @functools.wraps(export)
    def explained(*args: Any, **kwargs: Any) -> Any:
        with explaining("the model", "torch.export"):
            return export(*args, **kwargs)

    with patch.object(torch.export, "export", explained):
        yield


def place_in_model(stack_trace: str) -> str | None:
    """Return `file:line` of the innermost frame of the user's own code, or failing that of an installed model's."""
    frames = [frame for frame in stack_trace.split('  File "') if frame and not frame.startswith(_OURS)]
    stdlib = sysconfig.get_path("stdlib")
    user_frames = [frame for frame in frames if not frame.startswith(stdlib) and "-packages" not in frame]
    traces = ("".join(f'  File "{frame}' for frame in group) for group in (user_frames, frames))
    return next(filter(None, map(source_of, traces)), None)
