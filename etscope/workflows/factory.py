"""Load a model from `module.py:factory`. This runs the user's own code, at their request."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from etscope.errors import UsageError

_REMEDY = "Name a function that returns (model, inputs), as in model.py:make or package.module:make."


def load_model(reference: str) -> tuple[Any, Any]:
    where, _, name = reference.rpartition(":")
    if not where or not name.isidentifier():
        raise UsageError(reference, "this does not name a function", _REMEDY)
    if where.endswith(".py") and not Path(where).is_file():
        raise UsageError(where, "no such file", "Check the path.")
    try:
        factory = getattr(_import(where), name, None)
        made = factory() if callable(factory) else None
    except Exception as error:
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)[1:]
            if frame.filename != __file__ and "importlib" not in frame.filename
        ]
        at = f" at {frames[0].filename}:{frames[0].lineno}" if frames else ""
        raise UsageError(
            reference, f"it raised {type(error).__name__}{at}: {error}", "Fix that, and check that it runs by itself."
        ) from error
    if not callable(factory):
        raise UsageError(where, f"there is no function {name}", _REMEDY)
    if isinstance(made, tuple | list) and len(made) == 2:
        return made[0], made[1]
    if hasattr(made, "graph_signature") or isinstance(made, Mapping):
        return made, None
    raise UsageError(reference, f"it returned a {type(made).__name__}", _REMEDY)


def _import(where: str) -> Any:
    folder = str(Path(where).resolve().parent if where.endswith(".py") else Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    if not where.endswith(".py"):
        return importlib.import_module(where)
    spec = importlib.util.spec_from_file_location(f"etscope_model_{Path(where).stem}", Path(where).resolve())
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
