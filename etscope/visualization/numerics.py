"""Numerics, for people: the verdict first, then the rows that explain it."""

from etscope.inspector.numerics.result import Numerics, NumericsRow, NumericsVerdict
from etscope.support.caller import hint
from etscope.support.notes import NoteCode, without_code
from etscope.support.results import table_of
from etscope.visualization.junit import JunitCase, junit
from etscope.visualization.terminal import paragraph, table_text, with_notes

_COLUMNS = ["module", "op", "origin", "max_abs_error", "snr_db", "local_snr_db", "status", "source"]
_GIVE_WAY = ["source", "max_abs_error", "origin"]  # In a narrow terminal.


def numerics_text(result: Numerics, width: int | None, top: int) -> str:
    rows = [result.rows[position] for position in result.telling_rows(top)]
    varying = [name for name in ("method", "run") if len({getattr(row, name) for row in result.rows}) > 1]
    parts = [paragraph(line, width) for line in result.conclusion()]
    parts += ["\n", table_text(table_of(NumericsRow, rows)[[*varying, *_COLUMNS]], width, _GIVE_WAY)]
    if len(rows) < len(result.rows):
        shown = f"{len(rows)} of {len(result.rows)} rows"
        more = hint(" {top=N} shows more.")
        parts.append(f"({shown}: any that do not match, then those with the most error.{more})\n")
    return with_notes("".join(parts), without_code(result.notes, NoteCode.CONCLUSION), width)


def numerics_junit(result: Numerics) -> str:
    outcome = "passed" if result.verdict is NumericsVerdict.MATCH else "failure"
    message = " ".join(result.conclusion())
    return junit("etscope numerics", [JunitCase("numerics", "matches the record", outcome, message)])
