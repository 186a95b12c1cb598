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
_WITHOUT_SEPARATORS = str.maketrans(",;", "__")
_BLOCK_NUMBER = re.compile(r"(?<![^._])\d+(?![^.])")
_MAX_DEPTH = 100  # The text of a name's ancestors grows with the square of its depth.
_CACHED_TEXTS = 4096  # Many nodes share one; bounded, since they come from files.

ModuleStack = dict[str, tuple[str, str]]  # `nn_module_stack` as torch has it: {key: (path, class)}, outermost first.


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
    """Return the outer frames that all the stack traces share."""
    shared = []
    for frames in zip(*map(_FRAME_START.split, stack_traces), strict=False):
        if len(set(frames)) > 1:
            break
        shared.append(frames[0])
    return "".join(shared)


def stack_entries(text: str) -> ModuleStack:
    """Read `key,path,class;...`. A path may hold commas, as a slice does, and so may a key that ends with it."""
    entries = {}
    for entry in text.split(";"):
        *parts, class_name = entry.split(",")
        if len(parts) < 2:
            continue
        half = len(parts) // 2
        key_parts = half if parts[0].endswith(parts[half]) else 1
        entries[",".join(parts[:key_parts])] = (",".join(parts[key_parts:]), class_name)
    return entries


def stack_text(stack: ModuleStack) -> str:
    """Write a stack as a record has it. Separators in a name become `_`, since ExecuTorch cannot read them."""
    entries = ((key, path, class_name) for key, (path, class_name) in stack.items())
    return ";".join(",".join(text.translate(_WITHOUT_SEPARATORS) for text in entry) for entry in entries)


@lru_cache(maxsize=_CACHED_TEXTS)
def module_of(text: str) -> str | None:
    """The innermost module's name, as in `named_modules()`."""
    paths = [path for path, _ in stack_entries(text).values() if not path.startswith("_empty_nn_module_stack")]
    return paths[-1] if paths else None


def module_classes(text: str) -> dict[str, str]:
    """Each module of an `nn_module_stack` by name, with its class's own name, such as `Linear`."""
    innermost_first = reversed(stack_entries(text).values())  # An unidentified module has its caller's name.
    return {path: class_name.rpartition(".")[2] for path, class_name in innermost_first}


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
    """Put `*` for the number of each repeated block: `layers.*.attention.wq`, `key_cache_*`."""
    return _BLOCK_NUMBER.sub("*", name)
