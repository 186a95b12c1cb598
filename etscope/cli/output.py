"""Send a table to the terminal or a file, in the format that was asked for."""

import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated

import typer

from etscope.errors import UsageError
from etscope.files import atomic
from etscope.support import progress

if TYPE_CHECKING:
    import pandas as pd

    from etscope.inspector.inspector import Inspector

FORMATS = ("table", "json", "csv", "tsv", "markdown", "parquet")
_BY_SUFFIX = {".json": "json", ".csv": "csv", ".tsv": "tsv", ".md": "markdown", ".parquet": "parquet", ".xml": "junit"}


@dataclass
class Output:
    format: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help=f"{', '.join(FORMATS)}, or junit where there is a verdict. By default, from the suffix of -o.",
        ),
    ] = None
    output: Annotated[str | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")] = None

    def __post_init__(self) -> None:
        self.output = None if self.output == "-" else self.output
        self.format = self.format or _BY_SUFFIX.get(PurePath(self.output or "").suffix.lower(), "table")
        if self.format not in (*FORMATS, "junit"):
            raise UsageError("--format", f"{self.format} is not a format", f"Choose one of {', '.join(FORMATS)}.")

    @property
    def width(self) -> int | None:
        """Only a terminal limits the width; files and pipes get every value whole."""
        return shutil.get_terminal_size().columns if self.output is None and sys.stdout.isatty() else None

    def table(
        self,
        table: "pd.DataFrame",
        *,
        optional: Sequence[str] = (),
        text: Callable[[], str] | None = None,
        markdown: Callable[[], str] | None = None,
        junit: Callable[[], str] | None = None,
    ) -> None:
        """`text` and `markdown` replace the plain rendering. `optional` columns give way in a narrow terminal."""
        from etscope.support.frames import to_parquet
        from etscope.visualization import formats, terminal

        notes = table.attrs.get("notes", ())
        if self.format == "junit" and junit is None:
            raise UsageError(
                "--format", "this command has no verdict to put in JUnit", f"Choose one of {', '.join(FORMATS)}."
            )
        renderers: dict[str | None, Callable[[], str | bytes] | None] = {
            "table": text
            or (lambda: terminal.table_text(table, self.width, optional) + terminal.notes_text(notes, self.width)),
            "json": lambda: formats.to_json(table),
            "csv": lambda: formats.to_delimited(table, ","),
            "tsv": lambda: formats.to_delimited(table, "\t"),
            "markdown": markdown or (lambda: formats.to_markdown(table)),
            "parquet": lambda: to_parquet(table),
            "junit": junit,
        }
        render = renderers[self.format]
        assert render is not None
        self.write(render())
        if self.format in ("csv", "tsv"):  # These have no place for notes.
            sys.stderr.write(terminal.notes_text(notes).lstrip())

    def write(self, content: str | bytes) -> None:
        progress.finish()
        if self.output is not None:
            atomic.write(self.output, content)
        elif isinstance(content, bytes) and sys.stdout.isatty():
            raise UsageError("--format", "Parquet cannot be shown in a terminal", "Add -o FILE.parquet.")
        else:
            _print(content)


def show_new_capture(inspector: "Inspector", folder: str) -> None:
    from etscope.visualization.terminal import summary_text

    out = Output()
    out.write(summary_text(inspector._summary(), out.width))
    say(f"Saved the capture in {folder}")


def say(text: str) -> None:
    """A line for the person at the terminal, beside the results."""
    from etscope.visualization.text import printable

    progress.finish()
    print(printable(text), file=sys.stderr)


def _print(content: str | bytes) -> None:
    try:
        if isinstance(content, bytes):
            sys.stdout.buffer.write(content)
        else:
            sys.stdout.write(content)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UsageError("standard output", f"cannot be written ({error.strerror})", "Free some space.") from None
