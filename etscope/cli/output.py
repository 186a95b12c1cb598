"""Send a table to the terminal or a file, in the format that was asked for."""

import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated

import typer

from etscope.errors import UsageError
from etscope.files.streams import STANDARD_STREAM, to_stderr

if TYPE_CHECKING:
    import pandas as pd

    from etscope.inspector.attribution.profile import Profile

FORMATS = ("table", "json", "csv", "tsv", "markdown", "parquet")
_BY_SUFFIX = {".json": "json", ".csv": "csv", ".tsv": "tsv", ".md": "markdown", ".parquet": "parquet", ".xml": "junit"}
_CHOOSE = f"Choose one of {', '.join(FORMATS)}."

Renderer = Callable[[], str]


FormatOption = Annotated[
    str | None,
    typer.Option(
        "--format",
        metavar="FORMAT",
        help=f"{', '.join(FORMATS)}, or junit where there is a verdict. By default, from the suffix of -o.",
    ),
]
ForceOption = Annotated[
    bool, typer.Option("--force", help="Also replace a file that etscope did not write, or that has changed since.")
]


@dataclass
class Output:
    format: FormatOption = None
    output: Annotated[str | None, typer.Option("-o", metavar="FILE", help="Write to this file.")] = None
    force: ForceOption = False

    def __post_init__(self) -> None:
        from etscope.files.destination import Destination

        self._path = self.output or STANDARD_STREAM
        self._flag_notes: list[str] = []
        self._destination = Destination(self._path, "a table", suffixes=[*_BY_SUFFIX, ".txt"], force=self.force)
        self.format = self.format or _BY_SUFFIX.get(PurePath(self._path).suffix.lower(), "table")
        if self.format not in (*FORMATS, "junit"):
            raise UsageError("--format", f"{self.format} is not a format", _CHOOSE)

    @property
    def width(self) -> int | None:
        """Only a terminal limits the width; files and pipes get every value whole."""
        return shutil.get_terminal_size().columns if self._is_terminal else None

    @property
    def is_a_file(self) -> bool:
        return self._path != STANDARD_STREAM

    def no_effect(self, flag: str, reason: str) -> None:
        """Note a flag that was given in vain; `reason` follows "has no effect"."""
        self._flag_notes.append(no_effect_note(flag, reason))

    def table(
        self,
        table: "pd.DataFrame",
        *,
        optional: Sequence[str] = (),
        text: Renderer | None = None,
        markdown: Renderer | None = None,
        junit: Renderer | None = None,
    ) -> None:
        """`text` and `markdown` replace the plain rendering. `optional` columns give way in a narrow terminal."""
        if self.format == "junit" and junit is None:
            raise UsageError("--format", "this command has no verdict to put in JUnit", _CHOOSE)
        notes = table.attrs.get("notes", [])
        if self.format == "json":
            table.attrs["notes"] = [*notes, *self._flag_notes]
            self._flag_notes.clear()
        elif self.format in ("csv", "tsv"):  # These have no place for notes.
            self._flag_notes[:0] = notes
        special = {"table": text, "markdown": markdown, "junit": junit}.get(str(self.format))
        self.write(special() if special else self._plain(table, optional))

    def write(self, content: str | bytes) -> None:
        if isinstance(content, bytes) and self._is_terminal:
            raise UsageError("--format", "Parquet cannot be shown in a terminal", "Add -o FILE.parquet.")
        self._destination.write(content)
        for note in self._flag_notes:
            say(f"Note: {note}")
        self._flag_notes.clear()

    @property
    def _is_terminal(self) -> bool:
        return self._path == STANDARD_STREAM and sys.stdout.isatty()

    def _plain(self, table: "pd.DataFrame", optional: Sequence[str]) -> str | bytes:
        from etscope.support.frames import to_parquet
        from etscope.visualization import formats, terminal

        if self.format == "json":
            return formats.to_json(table)
        if self.format in ("csv", "tsv"):
            return formats.to_delimited(table, "," if self.format == "csv" else "\t")
        if self.format == "markdown":
            return formats.to_markdown(table)
        if self.format == "parquet":
            return to_parquet(table)
        text = terminal.table_text(table, self.width, optional)
        return terminal.with_notes(text, table.attrs.get("notes", ()), self.width)


def no_effect_note(flag: str, reason: str) -> str:
    return f"{flag} has no effect {reason}."


def show_new_capture(profile: "Profile", folder: str) -> None:
    from etscope.inspector.time.summary import summarise
    from etscope.visualization.summary import summary_text
    from etscope.visualization.text import printable

    out = Output()
    if profile.timings_if_any is None:
        out.write("".join(f"{printable(note)}\n" for note in profile.capture.notes))
    else:
        out.write(summary_text(summarise(profile), out.width))
    say(f"Saved the capture in {folder}")


def say_clock_notes(profile: "Profile") -> None:
    """Print the timings' notes, for a command whose file has no place for them."""
    from etscope.inspector.attribution.notes import doubts_about_the_clock, idle_rate_notes

    if profile.timings_if_any is not None:
        timings, units = profile.timings, profile.units
        for note in (*doubts_about_the_clock(timings, units), *idle_rate_notes(timings, units)):
            say(f"Note: {note}")


def say_written(path: str) -> None:
    if path != STANDARD_STREAM:
        say(f"Wrote {path}")


def say(text: str) -> None:
    """Print a line on standard error, for the person at the terminal."""
    from etscope.visualization.text import printable

    to_stderr(printable(text) + "\n")
