"""Write a result's file, such as a table or a report, and never over a capture's."""

import os
from collections.abc import Collection
from pathlib import Path

from etscope.capture.ownership import is_capture_file
from etscope.errors import UsageError
from etscope.files import atomic
from etscope.files.streams import STANDARD_STREAM, to_stdout

# A name with one of these promises a format, to a person and to whatever opens the file.
_FORMAT_SUFFIXES = frozenset(
    ".json .jsonl .csv .tsv .md .parquet .xml .html .htm .png .svg .pdf .jpg .jpeg .gif .webp .eps .dot .gv .xlsx .xls "
    ".ods .docx .doc .pptx .yaml .yml .toml .pkl .pickle .feather .arrow .h5 .npy .npz .pt .db .sqlite .zip .gz .tex "
    ".ipynb .py .h .pte .ptd .bpte .etdp .etdump .etrecord .pftrace .perfetto-trace".split()
)


def write_output(path: atomic.PathLike, content: atomic.Content) -> None:
    """`-` is standard output."""
    if not is_stdout(path):
        require_replaceable(path)
        atomic.write(path, content)
    elif isinstance(content, str):
        to_stdout(content)
    else:
        for piece in atomic.in_pieces(content):
            to_stdout(piece)


def is_stdout(path: atomic.PathLike) -> bool:
    return os.fspath(path) == STANDARD_STREAM


def require_replaceable(path: atomic.PathLike) -> None:
    if is_capture_file(Path(path)):
        raise UsageError(path, "this file is part of a capture, and the output would replace it", "Name another file.")


def require_suffix(path: atomic.PathLike, suffixes: Collection[str], what: str) -> None:
    """Refuse a name that promises another format. One with no suffix, or with one of the user's own, is theirs."""
    suffix = Path(path).suffix.lower()
    if suffix in _FORMAT_SUFFIXES and suffix not in suffixes:
        raise UsageError(path, f"{what} cannot be written as {suffix}", f"End the name with {' or '.join(suffixes)}.")
