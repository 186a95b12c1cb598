"""Python runs this as it starts, in every process of a user's export command, since its folder is on PYTHONPATH.

It costs a process that exports nothing almost nothing, and it must start on any Python 3.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import sys

_PACKAGE = "etscope_lowering"  # The command may have an etscope of its own.
_WATCHERS = {"executorch.exir.program._program": "watch_lowering", "torch": "watch_export"}
_HERE = os.path.dirname(os.path.abspath(__file__))


class _Finder:
    """It finds nothing itself, and only has a watcher called once one of those modules has run."""

    def find_spec(self, name: str, path: object, target: object = None) -> object:
        others = (finder for finder in sys.meta_path if finder is not self and name in _WATCHERS)
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)  # type: ignore[arg-type]
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def exec_module(module: object) -> None:
            execute(module)  # type: ignore[arg-type]
            _watch(_WATCHERS[name], module)

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def _watch(watcher: str, module: object) -> None:
    try:
        if _PACKAGE not in sys.modules:
            spec = importlib.util.spec_from_file_location(_PACKAGE, os.path.join(os.path.dirname(_HERE), "__init__.py"))
            assert spec is not None
            sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
        getattr(importlib.import_module(_PACKAGE + ".hook"), watcher)(module)
    except Exception as error:
        print("etscope cannot watch this export, which goes on:", repr(error), file=sys.stderr)


def _run_the_environments_own() -> None:
    """Run the environment's own `sitecustomize`, which this module hides."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    if importlib.machinery.PathFinder.find_spec("sitecustomize"):
        del sys.modules["sitecustomize"]
        importlib.import_module("sitecustomize")


sys.meta_path.insert(0, _Finder())  # type: ignore[arg-type]
_run_the_environments_own()
