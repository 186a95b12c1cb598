"""The files that a traced instance leaves in a job's scratch folder."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from etscope.etdump.merge import select_blocks
from etscope.etdump.reader import read_trace
from etscope.etdump.trace import RUN_BLOCK
from etscope.etdump.writer import encode_trace
from etscope.files import atomic
from etscope.files.blob import Blob, open_blob
from etscope.targets.job import Call


@dataclass(frozen=True)
class TraceFiles:
    folder: Path

    @classmethod
    def new_in(cls, scratch: Path) -> "TraceFiles":
        with atomic.writing_to(scratch):
            return cls(Path(tempfile.mkdtemp(dir=scratch)).absolute())

    @property
    def trace(self) -> Path:
        return self.folder / "trace"

    @property
    def debug_buffer(self) -> Path:
        return self.folder / "values"

    def finish(self, calls: Sequence[Call]) -> tuple[Blob | None, Blob | None]:
        """Return the trace of `calls`, less the warm-up, and the debug buffer. Each is None if it was not written."""
        if self.trace.exists():
            _drop_warmup(self.trace, [call.is_warmup for call in calls])
        return _opened(self.trace, "the new trace"), _opened(self.debug_buffer, "the new debug buffer")


def _opened(path: Path, name: str) -> Blob | None:
    """Open the file under a name for messages, since its path will be gone by the time that they are read."""
    return replace(open_blob(path), name=name) if path.exists() else None


def _drop_warmup(path: Path, is_warmup: list[bool]) -> None:
    """Take those runs out of a trace, and keep the loads."""
    if not any(is_warmup):
        return
    trace = read_trace(path.read_bytes())
    kept = np.ones(len(trace.blocks.name), bool)
    kept[trace.blocks.name == trace.strings.index(RUN_BLOCK.encode())] = np.logical_not(is_warmup)
    atomic.write(path, encode_trace(select_blocks(trace, kept)))
