"""The files that a lowering wrote into a scratch folder."""

from dataclasses import replace
from pathlib import Path

from etscope.capture import names
from etscope.capture.finding import CaptureFiles
from etscope.files.blob import Blob, open_blob


def files_in(folder: Path) -> CaptureFiles:
    return CaptureFiles(
        name="the new capture",
        program=_opened(folder / names.PROGRAM, "the exported program"),
        record=_opened(folder / names.RECORD, "the exported record"),
        data=[open_blob(path) for path in sorted(folder.glob("*.ptd"))],
    )


def _opened(path: Path, name: str) -> Blob | None:
    return replace(open_blob(path), name=name) if path.exists() else None
