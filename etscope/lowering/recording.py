"""Make a record of any lowering, by watching its program managers.

`generate_etrecord=True` would copy all the weights, and would fail the export itself whenever the record fails.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from . import refusals
from .failures import describe
from .programs import Programs, copied
from .streaming import streaming_weights

PROGRAM = "model.pte"
RECORD = "model.etrecord"
_ATTRIBUTE = f"_history_of_{__name__}"
_MARK = f"_is_watched_by_{__name__}"
_is_in_a_step: ContextVar[bool] = ContextVar("is_in_a_step", default=False)  # A backend makes managers of its own.


@dataclass(frozen=True, kw_only=True)
class _ManagerHistory:
    """How a program manager was made. Several may be made from one, so each step makes a new history."""

    edge: Programs = field(default_factory=dict)
    transformed: Programs = field(default_factory=dict)  # As they were when they were first partitioned.
    refused: refusals.Refusals = field(default_factory=dict)
    was_transformed: bool = False
    was_partitioned: bool = False
    problem: str = ""  # Why there can be no record.

    def __deepcopy__(self, memo: Any) -> "_ManagerHistory":
        return self


_UNSEEN = _ManagerHistory(problem="its lowering was not seen from the start")


@contextmanager
def recording(manager: Any) -> Iterator[None]:
    """Lower inside this, and give the result to `save`. `manager` is ExecuTorch's class EdgeProgramManager."""
    if hasattr(manager, _MARK):
        yield
        return
    steps: dict[str, Any] = {
        name: _watched(getattr(manager, name), name) for name in ("transform", "to_backend", "to_executorch")
    }
    steps |= {"__init__": _watched_start(manager.__init__), _MARK: True}
    with patch.multiple(manager, create=True, **steps):
        yield


def save(manager: Any, folder: Path, *, with_record: bool = True) -> list[str]:
    """Write the program, its external weights and its record. Returns a note if no record could be made."""
    with open(folder / PROGRAM, "wb") as file:
        manager.write_to_file(file)
    manager.write_tensor_data_to_file(str(folder))
    history = getattr(manager, _ATTRIBUTE, _UNSEEN)
    problem = with_record and (history.problem or _save_record(manager, history, folder / RECORD))
    return [f"There is no record, so no layer can be named: {problem}."] if problem else []


def _save_record(manager: Any, history: _ManagerHistory, path: Path) -> str:
    """Return what went wrong, if anything did."""
    try:
        from executorch.devtools.etrecord import ETRecord

        transformed = {f"edge_after_transform/{method}": graph for method, graph in history.transformed.items()}
        record = ETRecord(edge_dialect_program=dict(history.edge), graph_map=transformed)
        record.add_executorch_program(manager)
        with refusals.in_metadata(history.refused), streaming_weights():
            record.save(path)
    except Exception as error:
        path.unlink(missing_ok=True)
        return f"ExecuTorch could not save one ({describe(error).reason})"
    return ""


def _watched_start(start: Callable[..., None]) -> Callable[..., None]:
    latest = _UNSEEN

    @functools.wraps(start)
    def wrapper(manager: Any, *args: Any, **kwargs: Any) -> None:
        nonlocal latest
        start(manager, *args, **kwargs)
        if _is_in_a_step.get():
            return
        # A user who calls the function `to_backend` puts its result in a new manager, of the last one's graph.
        is_users = not sys._getframe(1).f_globals.get("__name__", "").startswith("executorch.exir.")
        if not (is_users and _has_delegates(manager)):
            latest = _with_graphs(_ManagerHistory(), "edge", manager)
        setattr(manager, _ATTRIBUTE, latest)

    return wrapper


def _watched(step: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(step)
    def wrapper(manager: Any, *args: Any, **kwargs: Any) -> Any:
        history = getattr(manager, _ATTRIBUTE, None)
        if history is None or _is_in_a_step.get():
            return step(manager, *args, **kwargs)
        if name == "transform":
            history = replace(history, was_transformed=True)
        elif not history.was_partitioned:
            history = _with_graphs(history, "transformed", manager) if history.was_transformed else history
            history = replace(history, was_partitioned=True)
        token = _is_in_a_step.set(True)
        try:
            with refusals.listening() as refused:
                result = step(manager, *args, **kwargs)
        finally:
            _is_in_a_step.reset(token)
        setattr(result, _ATTRIBUTE, replace(history, refused={**refused, **history.refused}))
        return result

    return wrapper


def _with_graphs(history: _ManagerHistory, stage: str, manager: Any) -> _ManagerHistory:
    try:
        graphs: Any = {method: copied(manager.exported_program(method)) for method in sorted(manager.methods)}
    except Exception as error:
        return replace(history, problem=f"its graph could not be copied ({describe(error).reason})")
    return replace(history, **{stage: graphs})


def _has_delegates(manager: Any) -> bool:
    graphs = (manager.exported_program(method).graph for method in manager.methods)
    return any("call_delegate" in str(node.target) for graph in graphs for node in graph.nodes)
