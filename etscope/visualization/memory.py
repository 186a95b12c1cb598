"""An overview of memory, for a terminal."""

from etscope.inspector.memory.allocations import AllocatorUses
from etscope.inspector.memory.kinds import PLANNED_KINDS, KindSizes, MemoryKind
from etscope.inspector.memory.plan import Arena, MemoryPlan, PlannedTensor
from etscope.inspector.memory.weights import Weights
from etscope.support.results import table_of
from etscope.support.wording import byte_size, listed
from etscope.visualization.terminal import paragraph, table_text, with_notes

_PEAK_COLUMNS = ["module", "op", "tensor", "role", "bytes", "offset", "first_instruction", "last_instruction"]
_SHORT_NAMES = {"first_instruction": "from", "last_instruction": "to"}


def memory_text(
    kinds: KindSizes, plan: MemoryPlan, weights: Weights, allocations: AllocatorUses, *, width: int | None, top: int
) -> str:
    """`top` limits the rows of each table."""
    sections = [_totals_text(kinds, width)] if kinds.rows else []
    sections += [_arena_text(plan, arena, width, top) for arena in plan.arenas]
    if weights.rows:
        total = byte_size(sum(row.bytes for row in weights.rows))
        sections.append(f"Weights: {total}\n\n" + table_text(weights.to_frame().head(top), width))
    if allocations.rows:
        sections.append("Allocations in the trace\n\n" + table_text(allocations.to_frame().head(top), width))
    body = "\n".join(sections) or "The program plans no memory and has no weights.\n"
    return with_notes(body, list(dict.fromkeys([*kinds.notes, *plan.notes])), width)


def _totals_text(kinds: KindSizes, width: int | None) -> str:
    totals = {kind: sum(row.bytes for row in kinds.rows if row.kind is kind) for kind in MemoryKind}
    parts = [f"{byte_size(totals[kind])} of {kind}" for kind in PLANNED_KINDS if totals[kind]]
    measured = ""
    if totals[MemoryKind.MEASURED]:
        measured = f" The process was measured to grow by {byte_size(totals[MemoryKind.MEASURED])}."
    return paragraph(f"In all: {listed(parts) or 'nothing'}.{measured}", width)


def _arena_text(plan: MemoryPlan, arena: Arena, width: int | None, top: int) -> str:
    alive = [row for row in plan.rows if row.at_peak and row.method == arena.method and row.arena == arena.arena]
    heading = (
        f"{arena.method}, arena {arena.arena}: {byte_size(arena.bytes)}. "
        f"At its peak, instruction {arena.peak_instruction}, {len(alive)} tensors take {byte_size(arena.peak_bytes)}, "
        f"so no plan for this order could save more than {byte_size(arena.gap_bytes)}."
    )
    table = table_of(PlannedTensor, alive[:top])[_PEAK_COLUMNS].rename(columns=_SHORT_NAMES)
    return paragraph(heading, width) + "\n" + table_text(table, width)
