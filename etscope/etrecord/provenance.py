"""Where a node came from: its module and its line of source."""

import re
from functools import lru_cache

_FRAME = re.compile(r'^ *File "([^"\n]*)", line (\d{1,9})', re.MULTILINE)
_LIBRARY_FRAME = re.compile(
    r"^<(eval_with_key|frozen )"
    r"|(^|/)(site|dist)-packages/(torch|torchao|executorch|etscope)/"
    r"|(^|/)torch/(_\w+|nn|fx|export|ao|utils|autograd|amp|functional|overrides)(/|\.py$)"
)
_DYNAMO_ROOT = re.compile(r"^L\[['\"]self['\"]\]\.?")
_DYNAMO_ITEM = re.compile(r"(?:\._modules)?\[['\"]?([^\[\]'\"]*)['\"]?\]")
_MAX_DEPTH = 100


@lru_cache(maxsize=4096)
def source_of(stack_trace: str) -> str | None:
    """`file:line` of the innermost frame outside torch."""
    for file, line in reversed(_FRAME.findall(stack_trace)):
        if not _LIBRARY_FRAME.search(file.replace("\\", "/")):
            return f"{file}:{line}"
    return None


def stack_entries(text: str) -> dict[str, tuple[str, str]]:
    """`nn_module_stack` as torch has it: {key: (path, class)}."""
    parts = ((key, *rest.rpartition(",")) for key, _, rest in (entry.partition(",") for entry in text.split(";")))
    return {key: (path, kind) for key, path, comma, kind in parts if comma}


@lru_cache(maxsize=4096)
def module_of(text: str) -> str | None:
    """The innermost module's name, as in `named_modules()`."""
    paths = [path for path, _ in stack_entries(text).values() if not path.startswith("_empty_nn_module_stack")]
    if paths and _DYNAMO_ROOT.match(paths[-1]):
        return _DYNAMO_ITEM.sub(r".\1", _DYNAMO_ROOT.sub("", paths[-1])).removeprefix("_modules").lstrip(".")
    return paths[-1] if paths else None


def ancestors(module: str) -> list[str]:
    """The module and all that contain it, from the root ("") down."""
    parts = module.split(".", _MAX_DEPTH) if module else []
    return [".".join(parts[:depth]) for depth in range(len(parts) + 1)]


def common_ancestor(modules: set[str]) -> str | None:
    chains = zip(*map(ancestors, modules), strict=False)
    return next((level[0] for level in reversed(list(chains)) if len(set(level)) == 1), None)
