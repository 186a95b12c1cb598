"""Render a tuning as text or JUnit."""

from etscope.experiments.tune.result import Tuning
from etscope.support.results import PassOrFail
from etscope.support.wording import byte_size
from etscope.visualization.junit import JunitCase, junit
from etscope.visualization.terminal import paragraph, table_text, with_notes


def tuning_text(result: Tuning, width: int | None) -> str:
    table = result.to_frame()
    table["candidate"] = [f"{'*' if row.chosen else ' '} {row.candidate}" for row in result.rows]
    table["bytes"] = [byte_size(row.bytes) for row in result.rows]
    table["figures"] = ["measured" if row.measured else "predicted" for row in result.rows]
    table.loc[~table["measured"].astype(bool), ["predicted_time", "predicted_snr_db"]] = None
    columns = (
        "candidate time unit bytes snr_db worst_input score meets_floor figures predicted_time predicted_snr_db layers"
    )
    shown = table.filter(columns.split()).rename(columns={"bytes": "size"})
    text = table_text(shown, width, ["predicted_snr_db", "predicted_time", "layers"])
    return with_notes(paragraph(result.conclusion()[0], width) + "\n" + text, result.notes, width)


def tuning_junit(result: Tuning) -> str:
    outcome = "passed" if result.verdict is PassOrFail.PASSED else "failure"
    return junit(
        "etscope tune", [JunitCase("tune", f"a program keeps {result.floor}", outcome, result.conclusion()[0])]
    )
