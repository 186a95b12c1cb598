"""Where a node came from: its module and its line of source."""

import re
from functools import lru_cache

_FRAME = re.compile(r'^ *File "([^"\n]*)", line (\d{1,9})(?:, in (\w+))?', re.MULTILINE)
_FRAME_START = re.compile(r'^(?= *File ")', re.MULTILINE)
# The code that traces and runs any model. torch's own layers count, since a line inside `Linear` tells nobody anything.
_MACHINERY = re.compile(
    r"^<(eval_with_key|frozen )"
    r"|(^|/)(site|dist)-packages/(torch|torchao|etscope/(?!demo/)\w+)(/|\.py$)"
    r"|(^|/)torch/(_\w+|nn|fx|export|ao|utils|autograd|amp|functional|overrides)(/|\.py$)"
    r"|(^|/)(site|dist)-packages/executorch/(?!examples/|extension/(llm|audio|image)/)"  # Those hold models.
    r"|(^|/)(site|dist)-packages/transformers/(utils/|modeling_layers\.py$)"  # Decorators around `forward`.
    r"|(^|/)python3\.\d+/(contextlib|functools)\.py$"
)
_EXECUTORCH = re.compile(r"(^|/)(site|dist)-packages/executorch/")
# Dynamo writes a module's path as Python: L['self'].blocks[0] or L['self']._modules['head'].
_DYNAMO_ROOT = re.compile(r"^L\[['\"]self['\"]\]\.?")
_DYNAMO_ITEM = re.compile(r"(?:\._modules)?\[['\"]?([^\[\]'\"]*)['\"]?\]")
_BLOCK_NUMBER = re.compile(r"(?<![^._])\d+(?![^.])")
_MAX_DEPTH = 100  # The text of a name's ancestors grows with the square of its depth.
_CACHED_TEXTS = 4096  # Many nodes share one; bounded, since they come from files.


@lru_cache(maxsize=_CACHED_TEXTS)
def source_of(stack_trace: str) -> str | None:
    """`file:line` of the innermost frame that is a model's code, in the user's files or an installed package.

    Where a layer of the user's calls one of ExecuTorch's helper functions, it is the user's line.
    """
    in_helper = None
    for file, line, function in reversed(_FRAME.findall(stack_trace)):
        path = file.replace("\\", "/")
        if _MACHINERY.search(path):
            continue
        if not _EXECUTORCH.search(path):
            return f"{file}:{line}"
        in_helper = in_helper or f"{file}:{line}"
        if function == "forward":  # The layer is ExecuTorch's too.
            break
    return in_helper


def common_frames(stack_traces: list[str]) -> str:
    """The outer frames that they all share."""
    shared = []
    for frames in zip(*map(_FRAME_START.split, stack_traces), strict=False):
        if len(set(frames)) > 1:
            break
        shared.append(frames[0])
    return "".join(shared)


def stack_entries(text: str) -> dict[str, tuple[str, str]]:
    """`nn_module_stack` as torch has it: {key: (path, class)}."""
    entries = {}
    for entry in text.split(";"):
        key, _, rest = entry.partition(",")
        path, comma, class_name = rest.rpartition(",")
        if comma:
            entries[key] = (path, class_name)
    return entries


@lru_cache(maxsize=_CACHED_TEXTS)
def module_of(text: str) -> str | None:
    """The innermost module's name, as in `named_modules()`."""
    paths = [path for path, _ in stack_entries(text).values() if not path.startswith("_empty_nn_module_stack")]
    if not paths:
        return None
    return _module_name(paths[-1])


def module_classes(text: str) -> dict[str, str]:
    """Each module of an `nn_module_stack` by name, with its class's own name, such as `Linear`."""
    return {_module_name(path): class_name.rpartition(".")[2] for path, class_name in stack_entries(text).values()}


def _module_name(path: str) -> str:
    if not _DYNAMO_ROOT.match(path):
        return path
    dotted = _DYNAMO_ITEM.sub(r".\1", _DYNAMO_ROOT.sub("", path))
    return dotted.removeprefix("_modules").lstrip(".")


def ancestors(module: str) -> list[str]:
    """The module and all that contain it, from the root ("") down."""
    parts = module.split(".", _MAX_DEPTH) if module else []
    return [".".join(parts[:depth]) for depth in range(len(parts) + 1)]


def common_ancestor(modules: set[str]) -> str | None:
    """The innermost module that is or contains each of them; None if there are none."""
    common = None
    for level in zip(*map(ancestors, modules), strict=False):
        if len(set(level)) == 1:
            common = level[0]
    return common


def any_block(name: str) -> str:
    """With `*` for the number of each repeated block: `layers.*.attention.wq`, `key_cache_*`."""
    return _BLOCK_NUMBER.sub("*", name)
