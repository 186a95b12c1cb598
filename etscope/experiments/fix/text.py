"""Render a fix as text or JUnit."""

from etscope.experiments.fix.result import Fixing, FixVerdict
from etscope.visualization.junit import JunitCase, junit
from etscope.visualization.terminal import paragraph, table_text, with_notes


def fixing_text(result: Fixing, width: int | None) -> str:
    text = paragraph(result.headline, width)
    if result.rows:
        text += "\n" + table_text(result.to_frame(), width, ["layers", "change"])
    if result.code:
        lines = "".join(f"    {line}\n" for line in result.code.split("\n"))
        text += f"\nTo keep the gain, put this between torch.export and lowering, with `import etscope`:\n{lines}"
    return with_notes(text, result.notes, width)


def fixing_junit(result: Fixing) -> str:
    outcome = "failure" if result.verdict is FixVerdict.FAILED else "passed"
    return junit("etscope fix", [JunitCase("fix", "the best program is right", outcome, result.headline)])
