"""The lines and the table of a language model's first screen."""

from __future__ import annotations

from typing import TYPE_CHECKING

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.attribution.phases import part_label
from etscope.inspector.time.first_token import FirstToken
from etscope.inspector.time.generation import GenerationSummary, Growth, LayerShare, PhaseSummary, SectionShare, Split
from etscope.inspector.time.growth import MIN_POINTS
from etscope.inspector.time.transformer import TransformerSection
from etscope.support.frames import REAL, TEXT, column
from etscope.support.wording import listed, number
from etscope.visualization.text import clock_name

if TYPE_CHECKING:
    import pandas as pd

_TITLES = {
    TransformerSection.ATTENTION: "attention",
    TransformerSection.MLP: "MLP",
    TransformerSection.OUTPUT_LAYER: "output layer",
    TransformerSection.REST: "the rest",
}
_INDENT = "\N{NO-BREAK SPACE}" * 2  # HTML keeps these.


def headline(generation: GenerationSummary) -> list[str]:
    """Describe the time to first token, then each phase's tokens per second and growth, as far as they are known."""
    lines = [_first_token_line(generation.first_token)] if generation.first_token else []
    titles = _titles(generation.phases)
    speeds = [
        f"{number(phase.tokens_per_second)} in {title}"
        for title, phase in zip(titles, generation.phases, strict=True)
        if phase.tokens_per_second is not None
    ]
    if speeds:
        lines.append(f"Tokens per second: {', '.join(speeds)}")
    for title, phase in zip(titles, generation.phases, strict=True):
        if phase.growth:
            lines.append(_growth_line(title, phase.growth))
        elif phase.positions and phase.positions >= MIN_POINTS:
            lines.append(f"Growth: none stands out from the noise in {title}, over {phase.positions:,} positions")
    return lines


def split_heading(generation: GenerationSummary) -> str:
    totals = []
    for title, split in _splits(generation).items():
        on_clock = "" if split.clock == HOST_CLOCK else f" on {clock_name(split.clock)}"
        measured = f"the median run took {number(split.median_time)}"
        totals.append(f"{number(split.total_time)} {split.unit}{on_clock} in {title} ({measured})")
    return f"Each layer as estimated without stalls. They add up to {listed(totals)}:"


def split_table(generation: GenerationSummary, layers_shown: int) -> pd.DataFrame:
    """Return a time and a share for each phase, with a row for each section and for its costliest layers."""
    import pandas as pd

    splits = _splits(generation)
    names: list[str] = []
    sources: list[str | None] = []
    rows: list[list[SectionShare | LayerShare | None]] = []
    for in_each_phase in zip(*(split.sections for split in splits.values()), strict=True):
        by_name = [{layer.layer: layer for layer in section.layers} for section in in_each_phase]
        costliest = [layer for phase_layers in by_name for layer in phase_layers.values() if layer.time]
        costliest.sort(key=lambda layer: -layer.share)
        if not costliest:
            continue
        title = _TITLES[in_each_phase[0].section]
        layers = list(dict.fromkeys(layer.layer for layer in costliest))
        rows.append(list(in_each_phase))
        if len(layers) == 1:
            names.append(f"{title}: {layers[0]}")
            sources.append(costliest[0].source)
            continue
        names.append(title)
        sources.append(None)
        for name in layers[:layers_shown]:
            names.append(_INDENT + name)
            sources.append(next(layer.source for layer in costliest if layer.layer == name))
            rows.append([phase_layers.get(name) for phase_layers in by_name])
    columns = {"layer": column(names, TEXT)}
    for (title, split), cells in zip(splits.items(), zip(*rows, strict=True), strict=True):
        columns[f"{title} {split.unit}"] = column([cell and cell.time for cell in cells], REAL)
        columns[f"{title} %"] = column([cell and cell.share for cell in cells], REAL)
    return pd.DataFrame({**columns, "source": column(sources, TEXT)})


def _splits(generation: GenerationSummary) -> dict[str, Split]:
    titled = zip(_titles(generation.phases), generation.phases, strict=True)
    return {title: phase.split for title, phase in titled if phase.split}


def _titles(phases: list[PhaseSummary]) -> list[str]:
    """Name each phase, with its method only if several methods have that phase."""
    names = [part.phase for part in phases]
    return [part.phase if names.count(part.phase) == 1 else part_label(part.method, part.phase) for part in phases]


def _first_token_line(first: FirstToken) -> str:
    line = f"Time to first token: {number(first.time)} {first.unit}"
    if first.prompt_tokens is not None:
        line += f" for a {first.prompt_tokens:,}-token prompt"
    if len(first.phases) > 1:
        line += f" ({' + '.join(first.phases)})"
    if first.generations > 1:
        line += f", the median of {first.generations:,} generations"
    return line


def _growth_line(title: str, growth: Growth) -> str:
    subject = f"{_TITLES[growth.section]} in {title}" if growth.section else title
    return (
        f"Growth: {subject} takes {number(growth.per_position)} {growth.unit} more at each position "
        f"({number(growth.low)} to {number(growth.high)}, over {growth.positions:,} positions)"
    )
