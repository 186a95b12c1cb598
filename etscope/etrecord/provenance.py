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


@lru_cache(maxsize=4096)
def module_stack(text: str) -> tuple[tuple[str, str], ...]:
    """(name as in `named_modules()`, class) for each module that was running, outermost first."""
    entries = []
    for entry in text.split(";"):
        _, _, rest = entry.partition(",")
        path, comma, kind = rest.rpartition(",")
        if comma and not path.startswith("_empty_nn_module_stack"):
            if _DYNAMO_ROOT.match(path):
                path = _DYNAMO_ITEM.sub(r".\1", _DYNAMO_ROOT.sub("", path)).removeprefix("_modules").lstrip(".")
            entries.append((path, kind))
    return tuple(entries)


def module_of(text: str) -> str | None:
    stack = module_stack(text)
    return stack[-1][0] if stack else None


def ancestors(module: str) -> list[str]:
    """The module and all that contain it, from the root ("") down."""
    parts = module.split(".", _MAX_DEPTH) if module else []
    return [".".join(parts[:depth]) for depth in range(len(parts) + 1)]


def common_ancestor(modules: set[str]) -> str | None:
    chains = zip(*map(ancestors, modules), strict=False)
    return next((level[0] for level in reversed(list(chains)) if len(set(level)) == 1), None)
