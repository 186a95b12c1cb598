"""Where a new capture goes: the folder that was named, or a temporary one that lives as long as its Inspector."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from etscope.extensions.extensions import Extensions
from etscope.files.atomic import PathLike
from etscope.inspector.inspector import Inspector


class CaptureFolder:
    def __init__(self, named: PathLike | None) -> None:
        self.path = os.fspath(named) if named else tempfile.mkdtemp(prefix="etscope-")
        self.discard = weakref.finalize(self, _remove, None if named else self.path)

    def inspector(self, extensions: Extensions, inner: PathLike | None = None) -> Inspector:
        inspector = Inspector.open(inner or self.path, extensions=extensions)
        weakref.finalize(inspector, lambda _: None, self)  # That keeps this object, and so the folder, alive.
        return inspector


@contextmanager
def capture_folder(named: PathLike | None) -> Iterator[CaptureFolder]:
    folder = CaptureFolder(named)
    try:
        yield folder
    except BaseException:
        folder.discard()
        raise


def _remove(path: str | None) -> None:
    if path:
        shutil.rmtree(path, ignore_errors=True)
