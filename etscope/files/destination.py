"""Write a result, such as a table or a report, where the user asked. A capture goes through `capture/writing.py`."""

import os
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from etscope.errors import UsageError
from etscope.files import atomic, ownership
from etscope.files.atomic import Content, PathLike, Writer
from etscope.files.streams import STANDARD_STREAM, to_stdout

# A name with one of these promises a format, to a person and to whatever opens the file.
_FORMAT_SUFFIXES = frozenset(
    ".json .jsonl .csv .tsv .md .parquet .xml .html .htm .png .svg .pdf .jpg .jpeg .gif .webp .eps .dot .gv .xlsx .xls "
    ".ods .docx .doc .pptx .yaml .yml .toml .pkl .pickle .feather .arrow .h5 .npy .npz .pt .db .sqlite .zip .gz .tex "
    ".ipynb .py .h .pte .ptd .bpte .etdp .etdump .etrecord .pftrace .perfetto-trace".split()
)


@dataclass(frozen=True, eq=False)
class Destination:
    """A file to write; `-` is standard output. Make it before the long work, since it refuses at once.

    Args:
        path: The file.
        kind: What it holds, such as "a table". Ledgers store these words, and only the same kind replaces a file.
        suffixes: The formats that it can be written in. None if any name will do.
        force: Whether it also replaces a file that is not etscope's.
        inputs: The paths and Blobs that the command reads, which nothing replaces.
        recognises: For a kind that travels without its ledger: whether a file that is not listed is of this kind.
    """

    path: PathLike
    kind: str
    _: KW_ONLY
    suffixes: Collection[str] | None = None
    force: bool = False
    inputs: object = ()
    recognises: Callable[[Path], bool] | None = None

    def __post_init__(self) -> None:
        self.require_room()
        suffix = Path(self.path).suffix.lower()
        if self.suffixes is not None and suffix in _FORMAT_SUFFIXES and suffix not in self.suffixes:
            remedy = f"End the name with {' or '.join(self.suffixes)}."
            raise UsageError(self.path, f"{self.kind} cannot be written as {suffix}", remedy)

    @property
    def is_stdout(self) -> bool:
        return os.fspath(self.path) == STANDARD_STREAM

    @property
    def is_stream(self) -> bool:
        """Whether it is standard output, a pipe or a device, none of which is replaced."""
        return self.is_stdout or atomic.is_special(self.path)

    @property
    def target(self) -> Path:
        """The path with links resolved."""
        return Path(os.path.realpath(self.path))

    def require_room(self) -> None:
        with atomic.writing_to(self.path):
            if not self.is_stream:
                ownership.require_replaceable(
                    Path(self.path), self.kind, is_ours=self._is_ours(), force=self.force, inputs=self.inputs
                )

    def write(self, content: Content | Writer) -> None:
        write_together({self: content})

    def _is_ours(self) -> bool:
        if not self.target.is_file():
            return False
        if listed := ownership.ledger_fingerprints(self.target, self.kind):
            return ownership.file_fingerprint(self.target) in listed
        return self.recognises is not None and self.recognises(self.target)


def write_together(contents: Mapping[Destination, Content | Writer]) -> None:
    """Replace no file until all are written. A kill between two moves leaves the first one's folder unfinished."""
    with ExitStack() as stack:
        staged = {}
        for destination, content in contents.items():
            if destination.is_stream:
                _stream(destination, content)
                continue
            staging = stack.enter_context(atomic.staging_in(destination.target.parent, subject=destination.path))
            staged[destination] = staging / "new"
            atomic.write(staged[destination], content, subject=destination.path)
        for destination, file in staged.items():
            destination.require_room()
            ownership.add_to_ledger(destination.target, destination.kind, file)
        with atomic.unfinished(next(iter(staged)).target.parent) if len(staged) > 1 else nullcontext():
            for destination, file in staged.items():
                with atomic.writing_to(destination.path):
                    atomic.move(file, destination.target)


def _stream(destination: Destination, content: Content | Writer) -> None:
    if not destination.is_stdout:
        atomic.write(destination.path, content)
    elif callable(content):
        content(sys.stdout.buffer)
    elif isinstance(content, str):
        to_stdout(content)
    else:
        for piece in atomic.in_pieces(content):
            to_stdout(piece)


def require_folder(folder: PathLike, what: str) -> None:
    if os.fspath(folder) == STANDARD_STREAM:
        raise UsageError(folder, f"{what} is a folder, and cannot go to standard output", "Name a folder.")
    if os.path.isfile(folder):
        raise UsageError(folder, f"this is a file, and {what} is a folder", "Name a folder.")
