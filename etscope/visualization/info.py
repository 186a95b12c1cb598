"""What one file holds, for a terminal."""

from collections import defaultdict

from etscope.inspector.info import FactSection, FileFact, FileInfo
from etscope.support.results import plain
from etscope.visualization.terminal import paragraph, rows_text


def info_text(info: FileInfo, width: int | None = None) -> str:
    by_section: dict[FactSection, list[FileFact]] = defaultdict(list)
    for fact in info.rows:
        by_section[fact.section].append(fact)
    return "\n".join(_section_text(section, facts, width) for section, facts in by_section.items())


def _section_text(section: FactSection, facts: list[FileFact], width: int | None) -> str:
    """Facts that have a description read as sentences, and the others as a table."""
    if section is FactSection.FILE:
        return _sentences(facts, width, first_indent="")
    if all(fact.detail is not None for fact in facts):
        return f"{section}s\n" + _sentences(facts, width, first_indent="  ")
    rows = [
        {section.value if key == "name" else key: value for key, value in row.items() if key != "section"}
        for row in plain(facts)
    ]
    return rows_text(rows, width)


def _sentences(facts: list[FileFact], width: int | None, *, first_indent: str) -> str:
    return "".join(paragraph(f"{fact.name}: {fact.detail}", width, "    ", first_indent) for fact in facts)
