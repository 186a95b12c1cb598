"""Import the user's own modules, and load a model from `module.py:factory`. This runs their code, at their request."""

import importlib
import importlib.util
import logging
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from etscope.errors import ExportError, UsageError
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.workflows.local_modules import tracking_edits

if TYPE_CHECKING:
    from etscope.lowering.recipes import Recipe

_REMEDY = "Name a function that returns (model, inputs), as in model.py:make or package.module:make."
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class UserModel:
    model: Any
    inputs: Any
    extensions: Extensions  # Those that the factory's module holds.


def load_function(reference: str, remedy: str) -> tuple[ModuleType, Any]:
    where, _, name = reference.rpartition(":")
    if not where or not name.isidentifier():
        raise UsageError(reference, "this does not name a function", remedy)
    module = import_module(where, reference)
    function = getattr(module, name, None)
    if not callable(function):
        raise UsageError(where, f"there is no function {name}", remedy)
    return module, function


def load_model(reference: str) -> UserModel:
    from etscope.export.failures import explaining_exports  # It imports torch, which `--import` must not.

    module, factory = load_function(reference, _REMEDY)
    with tracking_edits(_folder_of(reference.rpartition(":")[0])), _running_users_code(reference), explaining_exports():
        result = factory()
    extensions = Extensions.of_module(module)
    if isinstance(result, tuple | list) and len(result) == 2:
        return UserModel(model=result[0], inputs=result[1], extensions=extensions)
    if hasattr(result, "graph_signature") or isinstance(result, Mapping):
        return UserModel(model=result, inputs=None, extensions=extensions)
    raise UsageError(reference, f"it returned a {type(result).__name__}", _REMEDY)


def made_from(model: Any, inputs: Any) -> UserModel:
    """Take a model, or load it from the factory that `model` names. Inputs that are given replace the factory's."""
    if not isinstance(model, str):
        return UserModel(model=model, inputs=inputs, extensions=NO_EXTENSIONS)
    loaded = load_model(model)
    return loaded if inputs is None else replace(loaded, inputs=inputs)


def load_recipe(recipe: "Recipe | str | None") -> "Recipe | None":
    remedy = "Name a function from {method: ExportedProgram} to ExecuTorch's program, as in export.py:lower."
    return load_function(recipe, remedy)[1] if isinstance(recipe, str) else recipe


def import_extensions(modules: Iterable[str]) -> Extensions:
    """Importing a module also registers the operators that it defines with torch."""
    return sum((Extensions.of_module(import_module(where, where)) for where in modules), NO_EXTENSIONS)


def import_module(where: str, subject: str) -> ModuleType:
    """Import a module by its file's path or its dotted name."""
    is_file = where.endswith(".py")
    if is_file and not Path(where).is_file():
        raise UsageError(where, "no such file", "Check the path.")
    folder = _folder_of(where)
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    _log.debug("Importing %s", where)
    with tracking_edits(folder), _running_users_code(subject):
        return _import_file(Path(where).resolve()) if is_file else importlib.import_module(where)


def _folder_of(where: str) -> Path:
    return Path(where).resolve().parent if where.endswith(".py") else Path.cwd()


def _import_file(path: Path) -> ModuleType:
    """Import under the file's own name if that is free, so that a module which imports it too does not rerun it."""
    known = sys.modules.get(path.stem)
    if getattr(known, "__file__", None) == str(path):
        return sys.modules[path.stem]
    is_free = known is None and path.stem.isidentifier()
    importable = importlib.util.find_spec(path.stem) if is_free else None
    if importable and importable.origin == str(path):
        return importlib.import_module(path.stem)
    spec = importlib.util.spec_from_file_location(f"etscope_model_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextmanager
def _running_users_code(subject: str) -> Iterator[None]:
    try:
        yield
    except ExportError:
        raise
    except Exception as error:
        from etscope.export.failures import early_failure
        from etscope.lowering.failures import describe

        if (failure := describe(error)).node:
            raise early_failure(subject, "running the graph", failure) from error
        frames = traceback.extract_tb(error.__traceback__)
        user_frames = [frame for frame in frames if frame.filename != __file__ and "importlib" not in frame.filename]
        place = f" at {user_frames[0].filename}:{user_frames[0].lineno}" if user_frames else ""
        cause = f"it raised {type(error).__name__}{place}: {error}"
        raise UsageError(subject, cause, "Fix that, and check that it runs by itself.") from error
