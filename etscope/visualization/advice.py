"""Triage and memory, for a terminal."""

import pandas as pd

from etscope.support.frames import records
from etscope.visualization.terminal import notes_text, paragraph, table_text
from etscope.visualization.text import byte_size, cell, short_path


def place_of(row: dict) -> str:
    instruction = None if row["instruction"] is None else f"instruction {row['instruction']}"
    return ", ".join(
        filter(None, [cell("module", row["module"]) or instruction, row["source"] and short_path(row["source"])])
    )


def findings_text(findings: pd.DataFrame, width: int | None = None) -> str:
    several, parts = findings["method"].nunique() > 1, []
    for rank, row in enumerate(records(findings), 1):
        head = f"{rank}. {row['finding']}, {row['share']:.1%} of {row['method'] if several else 'the time'}" + (
            f": {place}" if (place := place_of(row)) else ""
        )
        parts.append(
            paragraph(head, width, "   ")
            + "".join(paragraph(text, width, "   ", "   ") for text in (row["evidence"], f"Fix: {row['advice']}"))
        )
    return "\n".join(parts) or "No findings: nothing that triage looks for takes a notable share of the time.\n"


def triage_text(findings: pd.DataFrame, delegation: pd.DataFrame, width: int | None = None) -> str:
    shown = delegation.head(12).drop(columns=["method"] if delegation["method"].nunique() < 2 else [])
    more = f"({len(shown)} of {len(delegation)} ops; --delegation lists all.)\n" * (len(shown) < len(delegation))
    return f"{findings_text(findings, width)}\n{table_text(shown, width)}{more}" + notes_text(
        findings.attrs["notes"], width
    )


def memory_text(
    tensors: pd.DataFrame, weights: pd.DataFrame, allocations: pd.DataFrame, width: int | None, top: int
) -> str:
    sections = []
    for arena in tensors.attrs["arenas"]:
        alive = tensors[
            (tensors["method"] == arena["method"]) & (tensors["arena"] == arena["arena"]) & tensors["at_peak"]
        ]
        head = (
            f"{arena['method']}, arena {arena['arena']}: {byte_size(arena['bytes'])}. At its peak, "
            f"instruction {arena['peak_instruction']}, {len(alive)} tensors "
            f"take {byte_size(arena['peak_bytes'])}, "
            f"so no plan for this order could save more than {byte_size(arena['gap_bytes'])}."
        )
        columns = ["module", "op", "tensor", "role", "bytes", "offset", "first_instruction", "last_instruction"]
        sections.append(
            paragraph(head, width)
            + "\n"
            + table_text(
                alive.head(top)[columns].rename(columns={"first_instruction": "from", "last_instruction": "to"}), width
            )
        )
    if len(weights):
        sections.append(f"Weights: {byte_size(int(weights['bytes'].sum()))}\n\n" + table_text(weights.head(top), width))
    if len(allocations):
        sections.append("Allocations in the trace\n\n" + table_text(allocations.head(top), width))
    return ("\n".join(sections) or "The program plans no memory and has no weights.\n") + notes_text(
        tensors.attrs["notes"], width
    )
