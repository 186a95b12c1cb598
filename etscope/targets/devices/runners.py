"""A runner's files, and how to start it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from etscope.errors import UsageError
from etscope.files.blob import Blob, open_blob
from etscope.targets.executorch.frames import GREETING, VERSION

RUNNER = "runner"

_LIBRARY = re.compile(r"\w[\w.+-]*\.so(\.\d+)*", re.ASCII)
_STOCK_FLAG = b"num_executions"


@dataclass(frozen=True, kw_only=True)
class Runner:
    files: Mapping[str, Blob]  # By their names in the job's folder.
    words: Sequence[str]
    is_stock: bool = False  # ExecuTorch's `executor_runner`, and not etscope's.
    versions: Mapping[str, str] = field(default_factory=dict)


def users_runner(path: str) -> Runner:
    """Open the user's runner, with the shared libraries that lie beside it."""
    program = open_blob(path)
    greeting = re.search(re.escape(GREETING) + rb"(\d+)", program.data)
    if greeting and int(greeting[1]) != VERSION:
        cause = f"it was built from another etscope's source (protocol {int(greeting[1])}, not {VERSION})"
        raise UsageError(path, cause, "Build it again from this one's.")
    if not greeting and not re.search(_STOCK_FLAG, program.data):
        cause = "this is neither a build of etscope's runner nor ExecuTorch's executor_runner"
        raise UsageError(path, cause, "Name the executable of one of those.")
    libraries = sorted(file for file in Path(path).parent.iterdir() if _LIBRARY.fullmatch(file.name) and file.is_file())
    files = {RUNNER: program} | {file.name: open_blob(file) for file in libraries}
    return Runner(files=files, words=[f"./{RUNNER}"], is_stock=not greeting)
