"""Inside a user's export command: watch ExecuTorch's lowering calls, and report each program to etscope.

The calls are made as the user made them. Nothing that fails here may fail the export.
"""

import copy
import dataclasses
import functools
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from multiprocessing.connection import Client
from pathlib import Path
from types import ModuleType
from typing import Any

from . import channel, recording
from .expectations import example_calls, expect
from .export import Export, LoweringOutcome
from .failures import describe
from .programs import by_method

_ATTRIBUTE = "_etscope_calls"
_is_busy: ContextVar[bool] = ContextVar("is_busy", default=False)  # In one of the user's calls, or serving etscope.
_patches = ExitStack()  # It is never closed, so they last as long as the process.


@dataclass(frozen=True)
class _RecipeStep:
    function: Callable[..., Any]
    args: tuple[Any, ...]  # Without the first, which is what the step before returned.
    kwargs: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class _UserRecipe:
    """The user's lowering calls so far. Made again on other programs, they are the user's recipe."""

    export: Export
    steps: tuple[_RecipeStep, ...] = ()

    def __call__(self, programs: Any) -> Any:
        result = programs
        for step in self.steps:
            result = step.function(result, *_fresh(step.args), **_fresh(step.kwargs))
        return result

    def __deepcopy__(self, memo: Any) -> "_UserRecipe":
        return self


def watch_lowering(module: ModuleType) -> None:
    """`module` is the one that defines the calls. It has just run, and no other has imported them from it yet."""
    _patches.enter_context(recording.recording(module.EdgeProgramManager))
    for name in ("to_edge", "to_edge_transform_and_lower"):
        setattr(module, name, _watched(getattr(module, name)))
    for name in ("transform", "to_backend", "to_executorch"):
        setattr(module.EdgeProgramManager, name, _watched(getattr(module.EdgeProgramManager, name), is_method=True))


def watch_export(torch: ModuleType) -> None:
    export, show_error = torch.export.export, sys.excepthook

    @functools.wraps(export)
    def watched(*args: Any, **kwargs: Any) -> Any:
        try:
            return export(*args, **kwargs)
        except Exception as error:
            with _adding("report the failure"):
                _report(channel.EarlyFailure(doing="torch.export", failure=describe(error)))
            raise

    def on_error(kind: Any, error: BaseException, traceback: Any) -> None:
        show_error(kind, error, traceback)
        with _adding("report the failure"):
            if (failure := describe(error)).node:
                _report(channel.EarlyFailure(doing="running the graph", failure=failure))

    torch.export.export, sys.excepthook = watched, on_error


def _watched(function: Callable[..., Any], *, is_method: bool = False) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if _is_busy.get() or not (args or "programs" in kwargs):
            return function(*args, **kwargs)
        first, *others = args or [kwargs["programs"]]
        calls = None
        with _adding("note the lowering call"):
            before = getattr(first, _ATTRIBUTE, None) if is_method else _entered(first)
            settings = _fresh({name: value for name, value in kwargs.items() if name != "programs"})
            step = _RecipeStep(function, _fresh(tuple(others)), settings)
            calls = before and replace(before, steps=(*before.steps, step))
        token = _is_busy.set(True)
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            _finish(calls, None, error)
            raise
        else:
            setattr(result, _ATTRIBUTE, calls)
            if hasattr(result, "write_to_file"):
                _finish(calls, result, None)
        finally:
            _is_busy.reset(token)
        return result

    return wrapper


def _entered(programs: Any) -> _UserRecipe:
    """The model is run now, before any pass can change its weights."""
    programs = by_method(programs)
    return _UserRecipe(export=Export(programs, expect(programs, programs, example_calls(programs))))


def _finish(calls: _UserRecipe | None, manager: Any, error: Exception | None) -> None:
    with _adding("capture this program"):
        folder = tempfile.mkdtemp(dir=os.environ[channel.FOLDER])
        lowering = (
            LoweringOutcome(failure=describe(error))
            if error
            else LoweringOutcome(notes=recording.save(manager, Path(folder)))
        )
        message = channel.LoweringReport(lowering=lowering, folder=folder, has_export=calls is not None)
        _report(message, calls.export.with_recipe(calls) if calls else None)


def _report(message: Any, export: Export | None = None) -> None:
    if _is_busy.get() and isinstance(message, channel.EarlyFailure):
        return
    with Client(os.environ[channel.ADDRESS], authkey=os.environ[channel.KEY].encode()) as connection:
        channel.send(connection, message)
        channel.serve(connection, export)


@contextmanager
def _adding(what: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except Exception as error:
        print(f"etscope could not {what}, and the export goes on: {describe(error).reason}", file=sys.stderr)


def _fresh(value: Any) -> Any:
    """Copy some settings, since partitioners and passes keep state. Few of them survive a deep copy."""
    if type(value) in (list, tuple, set):
        return type(value)(map(_fresh, value))
    if type(value) is dict:
        return {key: _fresh(item) for key, item in value.items()}
    kinds = {kind.__name__ for kind in type(value).__mro__}
    is_setting = dataclasses.is_dataclass(type(value)) or kinds & {"Partitioner", "PassBase"}
    if not is_setting or not hasattr(value, "__dict__"):
        return value
    twin = copy.copy(value)
    vars(twin).update(_fresh(vars(value)))
    return twin
