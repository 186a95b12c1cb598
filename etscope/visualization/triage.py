"""Triage, for a terminal."""

import math
from collections.abc import Sequence

from etscope.inspector.attribution.phases import part_label
from etscope.inspector.time.labels import briefly
from etscope.inspector.triage.delegation import DelegationRow, first_on_each_clock
from etscope.inspector.triage.finding import Finding, FindingTopic
from etscope.inspector.triage.tables import Triage
from etscope.support.caller import hint
from etscope.support.results import table_of
from etscope.support.wording import byte_size
from etscope.visualization.terminal import paragraph, table_text, with_notes
from etscope.visualization.text import cell, clock_name, short_path

_OPS_SHOWN = 12
_INDENT = "   "  # As wide as "1. ".


def triage_text(triage: Triage, width: int | None = None) -> str:
    findings = findings_text(triage.rows, width) if triage.rows else paragraph(triage.conclusion()[0], width)
    return with_notes(f"{findings}\n{_delegation_text(triage.delegation, width)}", triage.notes, width)


def findings_text(findings: Sequence[Finding], width: int | None = None) -> str:
    has_several_methods = len({finding.method for finding in findings}) > 1
    entries = []
    for rank, finding in enumerate(findings, 1):
        heading = f"{rank}. {finding.finding}, {_cost(finding, has_several_methods)}"
        if place := _place(finding):
            heading += f": {place}"
        entries.append(
            paragraph(heading, width, _INDENT)
            + paragraph(finding.evidence, width, _INDENT, _INDENT)
            + paragraph(f"Fix: {finding.advice}", width, _INDENT, _INDENT)
        )
    return "\n".join(entries)


def _cost(finding: Finding, has_several_methods: bool) -> str:
    label = part_label(finding.method, finding.phase) if has_several_methods or finding.phase else None
    if finding.about is FindingTopic.MEMORY:
        return f"{byte_size(finding.bytes or 0)} too much" + (f" in {label}" if label else "")
    if finding.about is FindingTopic.MEASUREMENT:
        return f"about the measurement{f' of {label}' if label else ''} ({finding.share:.1%} of the mean)"
    if math.isnan(finding.share):
        return f"in {finding.method}"
    on_clock = f" on {clock_name(finding.clock)}" if finding.clock else ""
    return f"{finding.share:.1%} of {label or 'the time'}{on_clock}"


def _place(finding: Finding) -> str:
    parts = []
    if finding.module is not None:
        parts.append(cell("module", finding.module))
    elif finding.instruction is not None:
        parts.append(f"instruction {finding.instruction}")
    if finding.source:
        parts.append(short_path(finding.source))
    return ", ".join(parts)


def _delegation_text(ops: Sequence[DelegationRow], width: int | None) -> str:
    shown = first_on_each_clock(ops, _OPS_SHOWN)
    table = table_of(DelegationRow, shown)
    if "holds" in table:
        table["holds"] = [row.holds and briefly(row.holds) for row in shown]
    if all(math.isnan(row.share) for row in ops):
        table = table.drop(columns=["delegated_time", "undelegated_time", "unit", "share"])
    if len({row.method for row in ops}) < 2:
        table = table.drop(columns="method")
    text = table_text(table, width, ["reason"])
    if len(ops) > len(shown):
        how_to_see_all = hint("; {delegation} lists all")
        text += f"({len(shown)} of {len(ops)} ops{how_to_see_all}.)\n"
    return text
