"""Numerics, for people: the verdict first, then the rows that explain it."""

import math

from etscope.inspector.numerics.result import Evidence, Numerics, Status, TensorRow, Verdict
from etscope.support.caller import hint
from etscope.support.results import table_of
from etscope.support.wording import counted
from etscope.visualization.junit import Case, junit
from etscope.visualization.terminal import paragraph, table_text, with_notes
from etscope.visualization.text import cell

_COLUMNS = ["module", "op", "origin", "max_abs_error", "snr_db", "local_snr_db", "status", "source"]
_GIVE_WAY = ["source", "max_abs_error", "origin"]  # In a narrow terminal.
_ONLY_THE_EXPORT = "Only the export was checked, since nothing came from the device."


def numerics_headline(result: Numerics) -> str:
    first = result.first_divergence
    checked = f"{counted(len(result.rows), 'tensor')}, covering {result.coverage:.0%} of the graph's ops"
    if first is None:
        sentences = [f"{result.verdict}: {checked}."]
    else:
        sentences = [f"diverged: first in {_where(first)}.", first.problem or "", f"Checked {checked}."]
    if result.evidence is Evidence.EXPORT and first is None:
        sentences = [f"{result.verdict}: only the export was checked, since nothing came from the device ({checked})."]
    elif result.evidence is Evidence.EXPORT:
        sentences.insert(1, _ONLY_THE_EXPORT)
    elif result.evidence is Evidence.OUTPUTS:
        sentences.append("The device gave its outputs, and no inner tensors.")
    return " ".join(filter(None, sentences))


def cause_line(result: Numerics) -> str:
    """Why it diverged or what is missing, with the remedy; empty if there is nothing to say."""
    label = f"Cause: {result.cause}." if result.cause else ""
    return " ".join(filter(None, [label, result.explanation]))


def numerics_text(result: Numerics, width: int | None, top: int) -> str:
    rows = _telling_rows(result, top)
    varying = [name for name in ("method", "run") if len({getattr(row, name) for row in result.rows}) > 1]
    parts = [paragraph(line, width) for line in (numerics_headline(result), cause_line(result)) if line]
    parts += ["\n", table_text(table_of(TensorRow, rows)[[*varying, *_COLUMNS]], width, _GIVE_WAY)]
    if len(rows) < len(result.rows):
        shown = f"{len(rows)} of {len(result.rows)} rows"
        more = hint(" {top=N} shows more.")
        parts.append(f"({shown}: any that do not match, then those with the most error.{more})\n")
    return with_notes("".join(parts), [note for note in result.notes if note != result.explanation], width)


def numerics_junit(result: Numerics) -> str:
    outcome = "passed" if result.verdict is Verdict.MATCH else "failure"
    message = f"{numerics_headline(result)} {cause_line(result)}".strip()
    return junit("etscope numerics", [Case("numerics", "matches the record", outcome, message)])


def _where(row: TensorRow) -> str:
    layer = f"{cell('module', row.module) or 'no one layer'} ({row.op})"
    return f"{layer} at {row.source}" if row.source else layer


def _telling_rows(result: Numerics, count: int) -> list[TensorRow]:
    """Those that are not a plain match, then those with the most error of their own, in running order."""

    def rank(position: int) -> tuple[bool, bool, float]:
        row = result.rows[position]
        is_match = row.status is Status.MATCH
        own_error = row.local_snr_db if is_match and row.local_snr_db is not None else math.inf
        return is_match, row.status is not Status.DIVERGED, own_error

    chosen = sorted(range(len(result.rows)), key=rank)[:count]
    return [result.rows[position] for position in sorted(chosen)]
