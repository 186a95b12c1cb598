"""What places a capture in a history: the commit that it is of, and how it was run."""

import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from etscope.capture.calls import SavedCall
from etscope.errors import UsageError
from etscope.support.caller import option
from etscope.support.wording import shapes_in_words


@dataclass(frozen=True, kw_only=True)
class Revision:
    commit: str = ""
    date: str = ""
    commit_number: int | None = None  # It orders the commits of one second, as a rebase makes them.

    def restated(self, commit: str | None, date: str | None) -> "Revision":
        """Replace the commit and date with those that the caller gives. With no commit at all, take git's."""
        return revision_of(commit or self.commit, date) if commit or date or not self.commit else self


@dataclass(frozen=True, kw_only=True)
class CaptureOrigin:
    revision: Revision = Revision()
    device: str = ""  # As `--device` takes it; empty for the computer that etscope ran on.
    is_emulated: bool = False
    threads: int | None = None
    input_shapes: Mapping[str, str] = field(default_factory=dict)  # By method.


def revision_of(commit: str | None = None, date: str | None = None) -> Revision:
    """What is not given comes from the git repository around the working folder, if there is one."""
    if date:
        _require_date(date)
    named = "--end-of-options", commit or "HEAD", "--"
    sha, _, committed = _git("log", "-1", "--no-show-signature", "--pretty=%H %cI", *named).partition(" ")
    number = int(_git("rev-list", "--count", sha) or 0) if sha else None
    return Revision(commit=commit or sha, date=date or committed, commit_number=number)


def input_shapes(calls: Iterable[SavedCall]) -> dict[str, str]:
    """Describe each method's inputs like "1x16+1", with "; " between calls of different shapes."""
    by_method: dict[str, dict[str, None]] = {}
    for call in calls:
        assert isinstance(call.inputs, list)  # They were fitted to the method, to run it.
        shapes = shapes_in_words(getattr(value, "shape", ()) for value in call.inputs)
        by_method.setdefault(str(call.method), {})[shapes] = None
    return {method: "; ".join(shapes) for method, shapes in by_method.items()}


def _git(*arguments: str) -> str:
    try:
        return subprocess.run(["git", *arguments], capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


def _require_date(date: str) -> None:
    import pandas as pd

    if pd.isna(pd.to_datetime(date, format="ISO8601", errors="coerce")):
        raise UsageError(option("date"), f"{date} is not a date", "Write it like 2026-03-31 or 2026-03-31T14:00Z.")
